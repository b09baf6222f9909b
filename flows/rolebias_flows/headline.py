"""A run's headline table, as a Prefect artifact."""

import logging
import re

import polars as pl
import pyarrow as pa

from rolebias.errors import brief

log = logging.getLogger("rolebias")

_COLUMNS = ("model", "study", "probe", "variant", "mode", "metric", "value", "ci_low", "ci_high", "unit")
_PLAIN_WORDS = re.compile(r"(?:[^\W_]+(?:(?:[_/.: -]|, )[^\W_]+)*)?")


def publish_headline(metrics: pa.Table, out: str) -> None:
    """Runs into one output folder share a key, under which Prefect lists them."""
    from prefect.artifacts import create_table_artifact

    table = pl.DataFrame(metrics).filter("headline").select(*_COLUMNS, "n_items", "flags")
    rows = [
        {name: _literal(value) if isinstance(value, str) else value for name, value in row.items()}
        for row in table.with_columns(pl.col(pl.Float64).round(4), pl.col("flags").list.join(", ")).to_dicts()
    ]
    key = "-".join(["headline", *re.findall("[a-z0-9]+", out.lower())])
    try:
        create_table_artifact(rows, key, f"Headline metrics of {_literal(out)}")
    except Exception as error:
        log.warning("The results are published, but Prefect did not take their table (%s).", brief(error))


def _literal(text: str) -> str:
    """Prefect's pages read each cell as Markdown, where only a code span keeps any text as it is."""
    if _PLAIN_WORDS.fullmatch(text):
        return text
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {' '.join(text.splitlines())} {fence}"
