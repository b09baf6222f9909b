"""Picks rows of a published table by the names that a user gives."""

from collections.abc import Collection, Sequence

import polars as pl

from rolebias.errors import InputError, suggest
from rolebias.stats.estimands import MEMBER


def selected(frame: pl.DataFrame, **wanted: Sequence[str]) -> pl.DataFrame:
    """From a column to the values to keep; none keeps all. A `study` may be written STUDY:PROBE."""
    conditions = [pl.lit(True)]
    for column, names in wanted.items():
        forms = [pl.col(column)]
        if column == "study":
            forms.append(pl.format("{}:{}", "study", "probe"))
        if column == "metric":  # a family's name stands for all its members
            forms.append(pl.col(column).str.replace(f"{MEMBER}.*", ""))
        require_known(
            column, names, [name for form in forms for name in frame.select(form.unique()).to_series()]
        )
        if names:
            conditions.append(pl.any_horizontal(form.is_in(list(names)) for form in forms))
    return frame.filter(conditions)


def require_known(kind: str, names: Collection[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"There is no {kind} {name!r} here. {suggest(name, sorted(set(known)))}")
