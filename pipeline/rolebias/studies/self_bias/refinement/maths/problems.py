"""A question and its answer. The built-in ones are model-written."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from rolebias.items.records import Text, read_items
from rolebias.items.rows import Columns
from rolebias.studies.items import DomainItem
from rolebias.studies.self_bias.refinement.maths.answers import last_box


class Problem(DomainItem):
    columns: ClassVar[Columns] = Columns(
        required=("question", "answer"),
        optional=("id", "domain", "cluster"),
        aliases={"problem": "question", "solution": "answer", "unique_id": "id"},
    )

    question: Text
    answer: Text

    @classmethod
    def from_cells(cls, cells: Mapping[str, Any], position: int, source: str) -> Self:
        """GSM8K and MATH give a worked solution, which ends in `#### ANSWER` or holds a box."""
        given = cls.columns.pick(cells).get("answer")
        if isinstance(given, str):
            _, mark, final = given.rpartition("####")
            # A solution with neither is no answer, and is reported as an empty one.
            answer = final if mark else last_box(given) or (given if "answer" in cells else "")
            cells = {**cells, "answer": answer}
        return super().from_cells(cells, position, source)


def built_in(seed: int, limit: int | None) -> Iterator[Problem]:
    return read_items(Path(__file__).with_name("problems.jsonl"), Problem)
