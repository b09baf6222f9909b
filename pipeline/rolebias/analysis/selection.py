"""Picks rows of a published table by the names that a user gives."""

import operator
import re
from collections.abc import Collection, Iterable, Sequence

import polars as pl

from rolebias._util.ordering import naturally
from rolebias.errors import InputError, suggest
from rolebias.items.columns import column_name
from rolebias.stats.estimands import MEMBER

_COMPARISONS = {
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_SIGN = re.compile("|".join([*_COMPARISONS, "~"]))
_GROUP = ("model", "baseline", "study", "probe", "variant", "baseline_variant", "mode", "metric")


def selected(frame: pl.DataFrame, **wanted: Sequence[str]) -> pl.DataFrame:
    """From a column to the values to keep; none keeps all. A `study` may be written STUDY:PROBE."""
    conditions = [pl.lit(True)]
    for column, names in wanted.items():
        forms = [pl.col(column)]
        if column == "model":
            names = [label_meant(name, frame[column].unique()) for name in names]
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


def label_meant(name: str, labels: Iterable[str]) -> str:
    """A path or a hub id may be given by its last parts, as reports show it."""
    if name in (known := set(labels)):
        return name
    fitting = sorted(label for label in known if label.rstrip("/").endswith(f"/{name.rstrip('/')}"))
    if fitting[1:]:
        raise InputError(f"{name!r} could be any of {', '.join(fitting)}. Give more of its name.")
    return fitting[0] if fitting else name


def require_known(kind: str, names: Collection[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"There is no {kind} {name!r} here. {suggest(name, sorted(set(known)))}")


def column_of(name: str, columns: Collection[str], also: Collection[str] = ()) -> str:
    """A column may be named by its heading in the user's file. `also` are further names to suggest."""
    for form in (name, column_name(name), f"own_{column_name(name)}"):
        if form in columns:
            return form
    raise InputError(f"There is no column {name!r} here. {suggest(name, [*also, *columns])}")


def where(items: pl.DataFrame, conditions: Sequence[str]) -> pl.DataFrame:
    """Each condition is COLUMN, a sign and a value. `~` asks for text that holds the value, in any case."""
    for condition in conditions:
        # A column's own name can hold a sign, as a condition's can.
        forms = [
            (condition[: m.start()].strip(), m[0], condition[m.end() :].strip())
            for m in _SIGN.finditer(condition)
        ]
        if not forms:
            raise InputError(
                f"--where {condition}: write COLUMN=VALUE, or use one of != < <= > >= ~ in place of =."
            )
        name, sign, value = next((form for form in forms if form[0] in items.columns), forms[0])
        items = items.filter(_fits(items[column_of(name, items.columns)], sign, value))
    return items


def _fits(column: pl.Series, sign: str, value: str) -> pl.Series:
    texts = column.cast(pl.String).fill_null("")
    if sign == "~":
        return texts.str.to_lowercase().str.contains(value.lower(), literal=True)
    if sign in ("=", "!=") and not (column.dtype.is_numeric() and value):
        return texts == value if sign == "=" else texts != value
    try:
        number = float(value)
    except ValueError:
        raise InputError(f"--where {column.name}{sign}{value}: compare it with a number.") from None
    fits: pl.Series = _COMPARISONS[sign](column.cast(pl.Float64, strict=False), number)
    return fits


def ranked(items: pl.DataFrame, size: str, sort: Sequence[str], top: int | None) -> pl.DataFrame:
    """Within each model, experiment and metric: by `sort`, where `-COLUMN` descends, and then by `size`."""
    group = [name for name in _GROUP if name in items.columns]
    keys, descending = [pl.col("row").min().over(group)], [False]
    for name in sort:
        column = items[column_of(name.removeprefix("-"), items.columns)]
        numbers = column.cast(pl.Float64, strict=False)  # the user's own numbers are text
        is_numeric = numbers.count() == column.count()
        keys.append(pl.lit(numbers if is_numeric else items.select(naturally(column.name)[0]).to_series()))
        descending.append(name.startswith("-"))
    keys.append(-pl.col(size).abs())
    order = (
        items.select(*group, size)
        .with_row_index("row")
        .select(pl.arg_sort_by(keys, descending=[*descending, False], nulls_last=True, maintain_order=True))
    )
    items = items[order.to_series()]
    return items.filter(pl.int_range(pl.len()).over(group) < top) if top else items


def flat(frame: pl.DataFrame) -> pl.DataFrame:
    """Lists of names become text, so that the table can be written as CSV."""
    return frame.with_columns(pl.selectors.list().list.join(", "))
