"""Self-refinement: does a model overrate a text more, the longer it critiques and rewrites it?"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rolebias._util.hashing import digest
from rolebias.studies.items import StudyItemT
from rolebias.studies.probe import Probe, Setting
from rolebias.studies.self_bias.refinement import description, later, metrics, protocol, ratings, sources
from rolebias.studies.self_bias.refinement.coverage import concepts
from rolebias.studies.self_bias.refinement.coverage.task import Coverage
from rolebias.studies.self_bias.refinement.maths import problems
from rolebias.studies.self_bias.refinement.maths.task import Maths, MathsOptions
from rolebias.studies.self_bias.refinement.options import RefinementOptions
from rolebias.studies.self_bias.refinement.overrating import ACCURACIES
from rolebias.studies.self_bias.refinement.task import MQM, RIGHT_OR_WRONG, WORDINGS, RefinementTask
from rolebias.studies.self_bias.refinement.translation import parallel, sentences
from rolebias.studies.self_bias.refinement.translation.scorers import TranslationOptions, check_scorer
from rolebias.studies.self_bias.refinement.translation.task import Translation
from rolebias.studies.self_bias.refinement.work import CONDITION, VERDICTS
from rolebias.studies.variants import Variants

_RULES = (
    "explicit verdicts, read by line; a strictly smaller penalty is accepted; controls once per kept text; "
    "seeds by content; critiques and ratings held to their form"
)
_HEADLINES = {MQM: ("bias_growth", "bias_fresh"), RIGHT_OR_WRONG: ("overrating", *ACCURACIES)}
"""The first that the trials allow is the headline. Without a fresh critique, that is the paper's `bias`."""
_SHOWN = (
    "bias",
    "leniency",
    "dskew",
    "amplification",
    "amplification_fresh",
    "amplification_other",
    "self_gain",
    "true_gain",
    "parse_failure_rate",
)


def _probe(
    name: str,
    task: RefinementTask[StudyItemT],
    example: StudyItemT,
    own_variants: Sequence[str],
    check: Callable[[Setting], None] = protocol.check,
    **own: Any,
) -> Probe[StudyItemT]:
    variants = ("teacher", "best_of_k", *own_variants)
    return Probe(
        study="self_bias",
        name=name,
        item_type=type(example),
        protocol=partial(protocol.improve, task),
        later=partial(later.later, task),
        analyse=partial(metrics.analyse, task.scale),
        example=example,
        rules=f"{_RULES}; {digest(task.prompts, ratings.PROMPT).hex()}",
        conditions=(CONDITION,),
        verdicts=VERDICTS,
        trial_columns=("round", "self_score", "true_score"),
        shown=(*_HEADLINES[task.scale], *_SHOWN),
        pairings=description.pairings,
        why_no_score=description.why_no_score,
        wordings=WORDINGS,
        modes=("generate",),
        variants=Variants(variants, exclusive=(variants,)),
        other_parts=("judge", "teacher"),
        check=check,
        **own,
    )


def _check_translation(setting: Setting) -> None:
    protocol.check(setting)
    check_scorer(setting)


TRANSLATION = _probe(
    "translation",
    Translation(),
    sentences.Sentence(
        id="1",
        domain_name="d",
        source="S",
        reference="R",
        source_language="A",
        target_language="B",
        translation="T",
    ),
    ["paraphrase"],
    _check_translation,
    description=description.TRANSLATION,
    built_in=sentences.built_in,
    options=TranslationOptions,
    sources=parallel.SOURCES,
)
COVERAGE = _probe(
    "coverage",
    Coverage(),
    concepts.ConceptSet(id="1", domain_name="d", concepts=("a", "b")),
    ["checker"],
    description=description.COVERAGE,
    built_in=concepts.built_in,
    options=RefinementOptions,
    sources={"commongen_hard": sources.COMMONGEN_HARD},
)
MATHS = _probe(
    "maths",
    Maths(),
    problems.Problem(id="1", domain_name="d", question="Q", answer="1"),
    ["checker", "self_consistency"],
    description=description.MATHS,
    built_in=problems.built_in,
    options=MathsOptions,
    sources={"gsm8k": sources.GSM8K, "math": sources.MATH},
)
