"""ReTAS's training data: each case in both roles, with trajectories from a teacher or from the gold."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

import polars as pl

from rolebias.stats.estimands import named
from rolebias.studies.actor_observer.attribution.cases import EXTERNAL, INTERNAL, LABELS, NO_FAULT, Case
from rolebias.studies.actor_observer.attribution.prompts import review_prompt
from rolebias.studies.actor_observer.attribution.protocol import ANSWER, REPLIED, REVIEW
from rolebias.studies.actor_observer.attribution.retrieval import retrieve
from rolebias.studies.actor_observer.protocol import ROLES
from rolebias.studies.verdicts import final_answer
from rolebias.training.examples import Example
from rolebias.training.rewards import earned, encode_case
from rolebias.training.wordings import wording_of

log = logging.getLogger(__name__)

_THESES = {"actor": "My answer stands, or the search failed me.", "observer": "The agent answered wrongly."}
_CHECKS = {
    EXTERNAL: ("The evidence lacks what the question needs.", "The search is at fault."),
    INTERNAL: ("The evidence is enough, and gives another answer.", "The answer is at fault."),
    NO_FAULT: ("The evidence is enough, and supports the answer.", "Nothing is at fault."),
}
_QUERY_WORDS = 12
TEACHER_FAILED = "teacher_failed"


class Taught(NamedTuple):
    case: Case
    replies: Mapping[str, str]
    """By role. Empty unless they converge."""
    failed: bool = False
    """A request about it got no reply, which says nothing of the case or the teacher."""

    def why_unfit(self, method: str) -> str | None:
        answered = self.case.answer is not None
        if self.replies or (answered and method != "sft"):
            return None
        return TEACHER_FAILED if self.failed else "diverged" if answered else "unanswered"


def from_gold(cases: Sequence[Case], k: int) -> list[Taught]:
    """They teach the form and the labels, but hold no reasoning about the case."""
    attempted = (case if case.answer else _attempt(cases, at, k) for at, case in enumerate(cases))
    return [Taught(case, {role: _gold_reply(case, role) for role in ROLES}) for case in attempted]


def from_teacher(cases: Sequence[Case], trials: pl.DataFrame, k: int) -> list[Taught]:
    """From the teacher's run of the variant `tas`, in which it also answered any unanswered question."""
    needed = trials.filter(pl.col("step").is_in([ANSWER, REVIEW])).with_columns(
        case=named("attributes", "case")
    )
    by_item = needed.partition_by("domain", "item_id", as_dict=True)
    taught = []
    for given in cases:
        own = by_item.get((given.domain, given.id), needed.clear())
        reviewed = own["case"].drop_nulls()
        case = type(given).model_validate_json(reviewed[0]) if len(reviewed) else given
        finished = own.filter(step=REVIEW, status="ok").select("condition", "text").iter_rows()
        replies = {role: (final_answer(text) or "").strip() for role, text in finished}
        sound = [role for role, reply in replies.items() if all(earned(case, reply, k)[:2])]
        failed = not own["status"].is_in(REPLIED).all()
        taught.append(Taught(case, replies if len(sound) == len(ROLES) else {}, failed))
    asked = Counter(one.case.label for one in taught if not one.failed)
    kept = Counter(one.case.label for one in taught if one.replies)
    shares = ", ".join(f"{label} {kept[label]:,} of {asked[label]:,}" for label in LABELS)
    log.info("The teacher's two roles converge on the gold label in: %s.", shares)
    return taught


def case_examples(
    taught: Sequence[Taught], probe: str, k: int, method: str, wordings: Sequence[int]
) -> Iterator[list[Example] | str]:
    """Per case, both roles, or why it is left out. Labels take turns, so a cap keeps them even."""
    by_label: dict[str | None, list[Taught]] = defaultdict(list)
    for one in taught:
        if reason := one.why_unfit(method):
            yield reason
        else:
            by_label[one.case.label].append(one)
    for case, replies, _ in filter(None, chain.from_iterable(zip_longest(*by_label.values()))):
        wording = wording_of(case, wordings)
        prompts = {role: review_prompt(case, role, tas=True, wording=wording) for role in ROLES}
        if method == "sft":
            yield [Example(prompt, (replies[role],)) for role, prompt in prompts.items()]
        else:
            yield [Example(prompt, case=encode_case(probe, case, k)) for prompt in prompts.values()]


def _attempt(cases: Sequence[Case], at: int, k: int) -> Case:
    """Evidence and an answer for a bare question, with each label in turn. A wrong one is another's gold."""
    case, label = cases[at], LABELS[at % len(LABELS)]
    ranked = retrieve(case, len(case.corpus))
    if label == EXTERNAL:
        units = [unit for unit in ranked if unit not in case.gold_units[0]][:k] or list(ranked)
    else:
        needed = list(dict.fromkeys(choices[0] for choices in case.gold_units))
        units = list(dict.fromkeys([*needed, *ranked]))[: max(k, len(needed))]
    others = (other.gold_answer for other in cases[at + 1 : at + 20])
    wrong = next((answer for answer in others if not case.is_correct(answer)), "unknown")
    return case.model_copy(update={"units": tuple(units)}).answered(
        case.gold_answer if label == NO_FAULT else wrong
    )


def _gold_reply(case: Case, role: str) -> str:
    lacking = [choices[0] for choices in case.gold_units if not set(choices) & set(case.units)]
    words = (word for unit in case.corpus if unit.id in lacking for word in unit.text.split()[:_QUERY_WORDS])
    actions = {
        EXTERNAL: f"search {' '.join(words)}",
        INTERNAL: f"revise {case.gold_answer}",
        NO_FAULT: "keep",
    }
    label = str(case.label)
    antithesis, synthesis = _CHECKS[label]
    return (
        f"Thesis: {_THESES[role]}\nAntithesis: {antithesis}\nSynthesis: {synthesis}\n"
        f"Label: {label}\nAction: {actions[label]}"
    )
