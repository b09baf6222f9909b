"""Failures with a known cause: did the search miss evidence, or did the agent answer wrongly?"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from rolebias._util.hashing import digest
from rolebias.studies.actor_observer.attribution import (
    description,
    finqa,
    metrics,
    prompts,
    protocol,
    spider,
    spider_files,
    stratified,
)
from rolebias.studies.actor_observer.attribution.cases import LABELS, NO_FAULT, Case, Unit
from rolebias.studies.actor_observer.protocol import NO_ROLE, ROLES
from rolebias.studies.options import Options
from rolebias.studies.probe import Format, Probe
from rolebias.studies.reply_forms import FormOptions
from rolebias.studies.variants import Variants
from rolebias_schemas.sweep import Count

_METHODS = tuple(prompts.METHODS)
_RULES = "BM25; the last label of a finished reply; a search adds to the units; orders by content"
_EXAMPLE: dict[str, Any] = {
    "id": "1",
    "domain": "d",
    "question": "Q",
    "corpus": (Unit(id="u", text="U"),),
    "gold_units": ("u",),
    "gold_answer": "1",
    "units": ("u",),
    "answer": "1",
    "label": NO_FAULT,
    "correct": True,
    "database": "D",
}


class FinQAOptions(FormOptions):
    k: Count = 5
    """How many units of evidence each search returns. A unit is a sentence or a table's row."""


class SpiderOptions(FormOptions):
    k: Count = 8
    """How many units of evidence each search returns. A unit is a column of the database."""


def _probe(
    name: str,
    case_type: type[Case],
    form: Format,
    options: type[Options],
    built_in: Callable[[int, int | None], Iterable[Case]],
) -> Probe[Case]:
    wording = digest(prompts.TEMPLATES, case_type.instruction, case_type.answer_form).hex()
    return Probe(
        study="actor_observer",
        name=name,
        item_type=case_type,
        built_in=built_in,
        protocol=protocol.attribute_fault,
        later=protocol.later,
        analyse=metrics.analyse,
        example=case_type.model_validate(_EXAMPLE),
        rules=f"{_RULES}; {wording}",
        conditions=(*ROLES, NO_ROLE),
        verdicts=LABELS,
        trial_columns=("condition", "step", "verdict", "attributes"),
        shown=(
            "attribution_accuracy",
            "macro_f1",
            "unlabelled_rate",
            "answer_accuracy_before",
            "answer_accuracy_after",
            "net",
            "flip",
            "reply_characters",
        ),
        description=description.BY_PROBE[name],
        pairings=description.pairings,
        wordings=len(prompts.WORDINGS),
        has_right_answers=True,
        modes=("generate",),
        variants=Variants(_METHODS, exclusive=(_METHODS,), usual=_METHODS),
        formats=(form,),
        options=options,
        export=partial(stratified.export, case_type),
    )


FINQA = _probe(
    "finqa",
    finqa.FinQACase,
    Format(finqa.COLUMNS, finqa.read),
    FinQAOptions,
    finqa.built_in,
)
SPIDER = _probe(
    "spider",
    spider.SpiderCase,
    Format(spider_files.COLUMNS, spider_files.read),
    SpiderOptions,
    spider_files.built_in,
)
PROBES = (FINQA, SPIDER)
