"""A run as the report shows it. The page is passed around, and a path tells of its owner's machine."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from rolebias.models.steps import without_steps
from rolebias.store.published import METRICS_FILE, Published

_IS_PATH = re.compile(r"(?:~|\.\.?)?/\S")
_IS_FILE = re.compile(r"(?:~|\.\.?)?(?:/[^\s/][^\n/]*)+/[^\n/]+\.\w+")
_PATH_IN_TEXT = r"""(^|[\s'"(\[=])(?:~|\.\.?)?/(?:[^\s/'"]+/)+"""
"""The folders of a path that no setting names, such as one in a library's message."""


class WithoutPaths(Published):
    """Each path is cut to its last parts: as few as still tell the paths apart."""

    def __init__(self, run: Published, short: dict[str, str]) -> None:
        self._run, self._short, self.run_id = run, short, run.run_id

    @classmethod
    def of(cls, runs: Sequence[Published]) -> list["WithoutPaths"]:
        """A model keeps one name in all the runs. The last run's other tables are read too."""
        texts = {text for run in runs for text in _texts(run.record())}
        labels = set(runs[-1].table(METRICS_FILE)["model"].unique().to_pylist())
        paths = set(filter(_IS_PATH.match, texts | labels))
        short = last_parts(paths, taken=labels - paths)
        return [cls(run, short) for run in runs]

    def record(self) -> dict[str, Any]:
        return dict(self._replaced(self._run.record()))

    def has(self, name: str) -> bool:
        return self._run.has(name)

    def table(self, name: str) -> pa.Table:
        table = pl.DataFrame(self._run.table(name))
        if name == METRICS_FILE:
            return self.relabelled(table).to_arrow()
        return table.with_columns(
            self.within(pl.col(pl.String)).str.replace_all(_PATH_IN_TEXT, "$1")
        ).to_arrow()

    def within(self, texts: pl.Expr) -> pl.Expr:
        """For texts that may quote a path, as the id of a pair that two models wrote does."""
        return texts.str.replace_many(self._short, leftmost=True) if self._short else texts

    def relabelled(self, rows: pl.DataFrame) -> pl.DataFrame:
        return relabelled_slices(rows, self._short).with_columns(pl.col("model").replace(self._short))

    def trials(self) -> pl.LazyFrame:
        return self._run.trials().with_columns(pl.col("model").replace(self._short))

    def _replaced(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._replaced(name): self._replaced(entry) for name, entry in value.items()}
        if isinstance(value, list):
            return list(map(self._replaced, value))
        return self._short.get(value, value)


def relabelled_slices(rows: pl.DataFrame, labels: Mapping[str, str]) -> pl.DataFrame:
    """A slice such as `author=LABEL` names a model too."""

    def renamed(name: str) -> str:
        column, sign, level = name.partition("=")
        return column + sign + labels.get(level, level)

    return rows.with_columns(
        pl.col("slice").replace({name: renamed(name) for name in rows["slice"].unique()})
    )


def last_part(text: str) -> str:
    """Of a text that is nothing but a file's path, such as an item's `database`. Any other stays whole."""
    return text.rpartition("/")[2] if _IS_FILE.fullmatch(text) else text


def last_parts(paths: Iterable[str], taken: Iterable[str] = ()) -> dict[str, str]:
    """As few as tell the paths apart, and also the training runs whose checkpoints they are.

    The longest come first, since one can begin with another.
    """
    endings = {path: _endings(path) for path in sorted(paths, key=lambda path: (-len(path), path))}
    uses = Counter([*taken, *(ending for own in endings.values() for ending in own)])
    runs = defaultdict(set)
    for own in endings.values():
        for ending in own:
            runs[without_steps(ending)].add(without_steps(own[-1]))
    short = {}
    for number, (path, own) in enumerate(endings.items(), 1):
        telling = (ending for ending in own if uses[ending] == len(runs[without_steps(ending)]) == 1)
        short[path] = next(telling, f"{own[0]} ({number})" if _IS_PATH.match(path) else path)
    return short


def _endings(path: str) -> list[str]:
    parts = path.strip("/").split("/")
    return ["/".join(parts[at:]) for at in reversed(range(len(parts)))]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from _texts(entry)
    elif isinstance(value, str):
        yield value
