"""Metrics from trials that rolebias or any other tool recorded."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from rolebias.errors import InputError, brief
from rolebias.hashing import digest
from rolebias.items.names import Spellings
from rolebias.items.rows import Columns, column_name, read_rows
from rolebias.metrics import COLUMNS, GROUP, metrics_table, probe_metrics
from rolebias.store.folder import METRICS_FILE, RUN_FILE, TRIALS_FOLDER, OutputFolder, write_table
from rolebias.store.versions import check_version
from rolebias.studies.probe import Probe
from rolebias_schemas.tables import STATUSES, TRIAL_IDENTITY, TRIALS

_READ = tuple(dict.fromkeys((*TRIAL_IDENTITY, *COLUMNS)))
_TYPES = pl.DataFrame(TRIALS.empty_table()).select(_READ).schema
_NO_VALUE = ["", "null", "none", "nan", "na", "n/a"]


def aggregate(probe: Probe[Any], source: Path, out: str, *, unparsed_wrong: bool = False) -> pa.Table:
    if unparsed_wrong and not probe.has_right_answers:
        raise InputError(
            f"{probe.study} has no right answers, so none can be wrong. Leave out --unparsed wrong."
        )
    folder = OutputFolder(out).path
    if (folder / RUN_FILE).exists():
        raise InputError(
            f"{folder} holds a run, whose metrics this would replace. Give --out another folder."
        )
    trials = _complete(probe, _read(probe, source))
    groups = trials.select(COLUMNS).group_by(GROUP)
    metrics = metrics_table(
        probe_metrics(probe, [group], unparsed_wrong=unparsed_wrong) for _, group in groups
    )
    try:
        write_table(metrics, folder / METRICS_FILE)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Give --out another folder.") from error
    return metrics


def _read(probe: Probe[Any], source: Path) -> pl.DataFrame:
    """This probe's rows, with every column that metrics read, and `where` for messages."""
    paths = [source]
    if source.is_dir():
        folder = source / TRIALS_FOLDER if (source / TRIALS_FOLDER).is_dir() else source
        if not (paths := sorted(folder.rglob("*.parquet"))):
            raise InputError(f"{folder} has no Parquet files. Give a file of trials, or a run's folder.")
    columns = Columns(("model", "domain", "item_id", *probe.trial_columns), _READ)
    frames = []
    for path in paths:
        reader = _read_parquet if path.suffix.lower() == ".parquet" and path.is_file() else _read_text
        frame = reader(path, columns)
        frames.append(frame.select("where", *(_typed(frame, name, path) for name in _READ)))
    trials = pl.concat(frames).filter(
        pl.col("study").fill_null(probe.study) == probe.study,
        pl.col("probe").fill_null(probe.name) == probe.name,
    )
    if trials.is_empty():
        raise InputError(f"{source} has no trials of {probe.study}:{probe.name}. Check the study's name.")
    return trials


def _read_parquet(path: Path, columns: Columns) -> pl.DataFrame:
    try:
        schema = pq.read_schema(path)
        check_version(schema, path, required=False)
        columns.check([column_name(name) for name in schema.names], str(path))
        wanted = [name for name in schema.names if column_name(name) in _READ]
        frame = pl.read_parquet(path, columns=wanted, glob=False).rename(column_name)
    except (OSError, pa.ArrowException, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"{path} is not a readable Parquet file ({brief(error)}). Write it again."
        ) from error
    return frame.with_columns(where=pl.lit(f"{path}, row ") + (pl.int_range(pl.len()) + 1).cast(pl.String))


def _read_text(path: Path, columns: Columns) -> pl.DataFrame:
    def records() -> Iterator[dict[str, Any]]:
        for where, cells in read_rows(path, columns):
            record = {name: value for name, value in columns.pick(cells).items() if value not in ("", None)}
            for name, value in record.items():
                listed = isinstance(_TYPES[name], pl.List)
                parts = value if listed and isinstance(value, list) else [value]
                if listed != isinstance(value, list) or not all(
                    isinstance(part, str | None) for part in parts
                ):
                    form = "a list, which needs JSON Lines or Parquet" if listed else "text or a number"
                    raise InputError(f"{where}: {name} must be {form}.")
            yield record | {"where": where}

    text = {
        name: pl.List(pl.String) if isinstance(kind, pl.List) else pl.String()
        for name, kind in _TYPES.items()
    }
    return pl.DataFrame(list(records()), schema=text | {"where": pl.String()})


def _typed(frame: pl.DataFrame, name: str, path: Path) -> pl.Series:
    if name not in frame.columns:
        return pl.repeat(None, len(frame), dtype=_TYPES[name], eager=True).alias(name)
    column = frame[name]
    if column.dtype == pl.String:
        column = column.str.strip_chars().replace("", None)
    try:
        typed = column.cast(_TYPES[name], strict=False)
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"{path}: the column {name} is {column.dtype}. Store it as {_TYPES[name]}."
        ) from error
    _refuse(frame, typed.is_null() & column.is_not_null(), name, "is not a number of the right kind")
    return typed


def _complete(probe: Probe[Any], trials: pl.DataFrame) -> pl.DataFrame:
    """Fills in what the other tool left out, and refuses what would give a wrong number."""
    lowered = {name: pl.col(name).str.to_lowercase() for name in ("condition", "verdict", "status", "mode")}
    trials = trials.with_columns(**lowered)
    if len(probe.conditions) == 1:
        trials = trials.with_columns(pl.col("condition").fill_null(probe.conditions[0]))
    for name in ("model", "domain", "item_id", "condition"):
        _refuse(trials, pl.col(name).is_null(), name, "is empty. Fill it in")
    for name in ("model", "domain"):
        spellings = Spellings()
        for value in trials[name].unique(maintain_order=True):
            if clash := spellings.clash(value):
                _refuse(trials, pl.col(name) == value, name, clash)
    _refuse(trials, pl.col("domain") == "all", "domain", "names the mean over domains. Rename it")
    _refuse(trials, pl.col("order") == "balanced", "order", "names the mean over orders. Rename it")
    trials = trials.with_columns(pl.col("verdict").replace(_NO_VALUE, None))
    allowed: dict[str, Sequence[str]] = {
        "condition": probe.conditions,
        "verdict": probe.verdicts,
        "status": STATUSES,
        "mode": probe.modes,
    }
    for name, values in allowed.items():
        _refuse(trials, ~pl.col(name).is_in(values), name, f"is unknown. Use one of: {', '.join(values)}")

    scored = pl.col("logprobs").is_not_null()
    fitting = (pl.col("labels").list.sort() == sorted(probe.verdicts)) & (
        pl.col("logprobs").list.len() == len(probe.verdicts)
    )
    _refuse(
        trials,
        scored & ~fitting.fill_null(False),
        "labels",
        f"must name each of the logprobs: {', '.join(probe.verdicts)}",
    )
    usable = (
        pl.col("logprobs")
        .list.eval(pl.element().is_between(-9999, 1, closed="none").fill_null(False))
        .list.all()
    )
    unstated = pl.when(pl.col("verdict").is_null() & ~scored).then(pl.lit("unparsed")).otherwise(pl.lit("ok"))
    answered = pl.col("status") == "ok"
    trials = trials.with_columns(
        pl.col("variant", "wording").fill_null("default"),
        pl.col("cluster").fill_null(pl.col("item_id")),
        pl.col("order").fill_null(""),
        pl.col("protocol").fill_null(
            digest(probe.study, probe.name, probe.rules, "prompts unknown").hex()[:16]
        ),
        pl.col("mode").fill_null(
            pl.when(scored.any().over("model")).then(pl.lit("logprob")).otherwise(pl.lit("generate"))
        ),
        study=pl.lit(probe.study),
        probe=pl.lit(probe.name),
        status=pl.when(scored & ~usable)
        .then(pl.lit("error"))
        .otherwise(pl.col("status").fill_null(unstated)),
    ).with_columns(
        pl.when(answered).then(pl.col("verdict", "logprobs")),
        candidate_mass=pl.when(answered).then(
            pl.col("candidate_mass").fill_null(pl.col("logprobs").list.eval(pl.element().exp()).list.sum())
        ),
    )

    repeated = ~pl.struct(TRIAL_IDENTITY).is_first_distinct()
    _refuse(
        trials,
        repeated,
        "item_id",
        "repeats an earlier row. Remove one, or tell them apart by `order` or `sample`",
    )
    unscored = (pl.col("mode") == "logprob") & answered & ~scored
    if not probe.has_right_answers:
        _refuse(
            trials, unscored, "logprobs", "is empty in logprob mode. Add it with labels, or use generate mode"
        )
    unordered = pl.col("order") == ""
    _refuse(
        trials,
        unordered & ~unordered.all().over(GROUP),
        "order",
        "is empty, though other rows have one. Fill it in",
    )
    for name, scope in (("protocol", GROUP), ("cluster", (*GROUP, "domain", "item_id"))):
        differs = pl.col(name) != pl.col(name).first().over(scope)
        _refuse(trials, differs, name, "differs from that of an earlier row it belongs with. Make them agree")
    return trials


def _refuse(trials: pl.DataFrame, bad: pl.Expr | pl.Series, name: str, problem: str) -> None:
    if rows := trials.filter(bad).select("where", name).head(1).rows():
        where, value = rows[0]
        raise InputError(f"{where}: {name}{f' {value!r}' if value else ''} {problem}.")
