"""The public data sets whose rows are items as they stand."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic

from rolebias.items.records import checked_items
from rolebias.items.rows import read_rows
from rolebias.items.source import Source, located
from rolebias.studies.items import StudyItemT
from rolebias.studies.self_bias.refinement.coverage.concepts import ConceptSet
from rolebias.studies.self_bias.refinement.maths.problems import Problem


@dataclass(frozen=True)
class _TaskSource(Generic[StudyItemT]):
    domain: str
    item_type: type[StudyItemT]
    home: Source | str
    """The hub data set, or else what to download."""

    def __call__(self, source: Source, seed: int) -> Iterator[StudyItemT]:
        # MATH has a config per subject, and the rows of each count from 0.
        domain = f"{self.domain}_{source.config}" if source.config else self.domain
        source = located(source, self.home, self.domain)
        return checked_items(
            read_rows(source, self.item_type.columns),
            lambda cells, position: self.item_type.from_cells(cells, position, domain),
        )


COMMONGEN_HARD = _TaskSource(
    "commongen_hard",
    ConceptSet,
    "data/prompt/commongen/commongen_hard.jsonl from https://github.com/madaan/self-refine",
)
GSM8K = _TaskSource("gsm8k", Problem, Source("hf://openai/gsm8k", config="main", split="test"))
MATH = _TaskSource("math", Problem, Source("hf://HuggingFaceH4/MATH-500", split="test"))
