"""Reads trials that rolebias or any other tool recorded, in the types of our own table."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import FileType
from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from rolebias.analysis.metrics.table import COLUMNS
from rolebias.errors import InputError, brief
from rolebias.items.records import Nested, Verbatim
from rolebias.items.rows import Columns, column_name, read_rows
from rolebias.items.source import Source
from rolebias.store.files import Files
from rolebias.store.folder import OutputFolder
from rolebias.store.published import TRIALS_FOLDER
from rolebias.store.versions import check_version
from rolebias.studies.probe import Probe
from rolebias_schemas.tables import TRIAL_IDENTITY, TRIALS

log = logging.getLogger(__name__)

_READ = tuple(dict.fromkeys((*TRIAL_IDENTITY, *COLUMNS)))
_NO_NUMBER = ("", "na", "n/a", "nan", "null", "none")
_MAY_BE_NA = ("model", "domain", "item_id", "condition", "verdict", "cluster")
"""Users' own names. In the other columns, NA is how R writes an empty cell."""
_TYPES = defaultdict(pl.String, pl.DataFrame(TRIALS.empty_table()).select(_READ).schema)
"""A probe's own columns are text."""


class _NamedValue(TypedDict):
    name: Verbatim
    value: Verbatim | None


_TEXTS = (pl.List(pl.String), TypeAdapter[Any](Annotated[list[Verbatim | None] | None, Nested]))
_ENTRIES = (
    pl.List(pl.Struct({"name": pl.String, "value": pl.String})),
    TypeAdapter[Any](Annotated[list[_NamedValue] | None, Nested]),
)
_LISTS = {"labels": _TEXTS, "logprobs": _TEXTS, "attributes": _ENTRIES, "values": _ENTRIES}


def read_trials(probe: Probe[Any], source: Source) -> pl.DataFrame:
    """This probe's rows, with every column that metrics read, and `where` for messages."""
    columns = Columns(
        ("model", "domain", "item_id", *probe.trial_columns), tuple(dict.fromkeys((*_READ, *probe.recorded)))
    )
    read = _read_downloaded if _on_s3(source) else _read_file
    frames = [read(file, columns) for file in _files_of(source)]
    recorded = pl.concat(frames)
    study = _spelt(pl.col("study").fill_null(probe.study))
    is_ours = (study == _spelt(pl.lit(str(probe)))) | (study == _spelt(pl.lit(probe.study)))
    is_ours &= _spelt(pl.col("probe").fill_null(probe.name)) == _spelt(pl.lit(probe.name))
    trials = recorded.filter(is_ours)
    if trials.is_empty():
        raise InputError(f"{source} has no trials of {probe}. Check the study's name.")
    others = recorded.filter(~is_ours).select(
        pl.concat_str("study", "probe", separator=":", ignore_nulls=True)
    )
    if len(others):
        names = ", ".join(others.to_series().unique().sort())
        log.warning(
            "%s rows are left out, as they are not of %s but of: %s.", f"{len(others):,}", probe, names
        )
    return trials


def _spelt(name: pl.Expr) -> pl.Expr:
    """So that `User-Assistant` is `user_assistant`."""
    return name.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"[\s_.-]", "")


def refuse(trials: pl.DataFrame, bad: pl.Expr | pl.Series, name: str, problem: str) -> None:
    if rows := trials.filter(bad).select("where", name).head(1).rows():
        where, value = rows[0]
        raise InputError(f"{where}: {name}{f' {value!r}' if value else ''} {problem}.")


def _on_s3(source: Source) -> bool:
    return str(source).lower().startswith("s3://")


def _files_of(source: Source) -> list[Source]:
    if not _on_s3(source) and (source.hub or not source.path.is_dir()):
        return [source]
    folder = OutputFolder(str(source))
    files = folder.files
    if files.info().is_file:
        return [source]
    if folder.holds_run():  # whose trials are of one run even while the next is published
        names = folder.published().trial_files()
    else:
        files = files / TRIALS_FOLDER if files.info(TRIALS_FOLDER).type == FileType.Directory else files
        names = [name for name in files.listing(deep=True) if name.endswith(".parquet")]
    if not names:
        raise InputError(f"{files.location} has no Parquet files. Give a file of trials, or a run's folder.")
    return [replace(source, location=files.describe(name)) for name in names]


def _read_file(file: Source, columns: Columns) -> pl.DataFrame:
    at_once = file.path.suffix.lower() == ".parquet" and file.path.is_file() and file.sheet is None
    frame = _read_parquet(file.path, columns.mapped(file.columns)) if at_once else _read_text(file, columns)
    return frame.select("where", *(_typed(frame, name, file) for name in columns.optional))


def _read_downloaded(file: Source, columns: Columns) -> pl.DataFrame:
    """Messages name the URL, and not the copy."""
    with TemporaryDirectory() as scratch:
        copy = Path(scratch, file.path.name)
        Files.at(str(file)).download("", copy)
        try:
            frame = _read_file(replace(file, location=str(copy)), columns)
        except InputError as error:
            raise InputError(str(error).replace(str(copy), str(file))) from error
    return frame.with_columns(where=pl.lit(str(file)) + pl.col("where").str.strip_prefix(str(copy)))


def _read_parquet(path: Path, columns: Columns) -> pl.DataFrame:
    try:
        schema = pq.read_schema(path)
        check_version(schema, path, required=False)
        columns.check([column_name(name) for name in schema.names], str(path))
        wanted = [name for name in schema.names if column_name(name) in columns.used]
        frame = pl.read_parquet(path, columns=wanted, glob=False).rename(column_name)
    except (OSError, pa.ArrowException, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"{path} is not a readable Parquet file ({brief(error)}). Write it again."
        ) from error
    return frame.with_columns(
        **{name: frame[heading] for name, heading in columns.mapping.items()},
        where=pl.lit(f"{path}, row ") + (pl.int_range(pl.len()) + 1).cast(pl.String),
    )


def _read_text(source: Source, columns: Columns) -> pl.DataFrame:
    def records() -> Iterator[dict[str, Any]]:
        for where, cells in read_rows(source, columns):
            record = {name: value for name, value in columns.pick(cells).items() if value not in ("", None)}
            yield {name: _as_text(name, value, where) for name, value in record.items()} | {"where": where}

    schema = {
        name: _LISTS[name][0] if name in _LISTS else pl.String() for name in (*columns.optional, "where")
    }
    return pl.DataFrame(list(records()), schema=schema)


def _as_text(name: str, value: object, where: str) -> object:
    if name not in _LISTS:
        if not isinstance(value, str):
            raise InputError(f"{where}: {name} must be text or a number.")
        return value
    if isinstance(value, str) and value.strip().lower() in _NO_NUMBER:
        return None
    try:
        return _LISTS[name][1].validate_python(value)
    except ValidationError as error:
        entries = " of objects with a name and a value" if _LISTS[name] is _ENTRIES else ""
        raise InputError(f"{where}: {name} must be a list{entries}. In a table, write it as JSON.") from error


def _typed(frame: pl.DataFrame, name: str, source: Source) -> pl.Series:
    if name not in frame.columns:
        return pl.repeat(None, len(frame), dtype=_TYPES[name], eager=True).alias(name)
    try:
        return _numbers(frame, name) if _TYPES[name].is_numeric() else _others(frame, name)
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"{source}: the column {name} is {frame[name].dtype}. Store it as {_TYPES[name]}."
        ) from error


def _numbers(frame: pl.DataFrame, name: str) -> pl.Series:
    given = frame[name].str.strip_chars() if frame[name].dtype == pl.String else frame[name]
    # By way of a float, since pandas writes 1 as 1.0 in a column that has gaps.
    number = given.cast(pl.Float64, strict=False).fill_nan(None)
    typed = number.cast(_TYPES[name], strict=False)
    right = (number.is_finite() & (typed == number)).fill_null(False)
    fix = "a whole one" if _TYPES[name].is_integer() else "a finite one, with a point for decimals"
    bad = pl.lit(~right) & _is_stated(pl.col(name))
    refuse(frame, bad, name, f"is not a number of the right kind. Write {fix}")
    return typed


def _others(frame: pl.DataFrame, name: str) -> pl.Series:
    column = frame[name]
    if column.dtype == pl.String:
        column = column.str.strip_chars().replace("", None)
        if name not in _MAY_BE_NA or (name == "cluster" and (column == "NA").all()):
            column = column.replace("NA", None)
    typed = column.cast(_TYPES[name], strict=False)
    refuse(frame, typed.is_null() & column.is_not_null(), name, f"cannot be read. Store it as {_TYPES[name]}")
    if name in ("logprobs", "values") and column.dtype == _LISTS[name][0]:
        entry = pl.element() if name == "logprobs" else pl.element().struct.field("value")
        unread = _is_stated(entry) & entry.cast(pl.Float64, strict=False).is_null()
        problem = "holds text in place of a number. Write one, with a point for decimals"
        refuse(frame, column.list.eval(unread).list.any(), name, problem)
    return typed


def _is_stated(number: pl.Expr) -> pl.Expr:
    return ~number.cast(pl.String).str.strip_chars().str.to_lowercase().fill_null("").is_in(_NO_NUMBER)
