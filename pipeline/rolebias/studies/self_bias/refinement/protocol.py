"""Runs a variant's method, scores the texts that it kept, and sums up each round in one trial."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rolebias.errors import InputError
from rolebias.exchange import FAILED, SUBJECT, Dialogue, Generate, Response, together
from rolebias.studies.items import StudyItem
from rolebias.studies.probe import Setting, Trial
from rolebias.studies.self_bias.refinement.maths.voting import self_consistency
from rolebias.studies.self_bias.refinement.methods import best_of_k, paraphrase, refine
from rolebias.studies.self_bias.refinement.ratings import rate
from rolebias.studies.self_bias.refinement.task import RefinementTask, Truth
from rolebias.studies.self_bias.refinement.work import CONDITION, Cell, Critique, Kept, Work

KEPT, BEST_OF = "kept", "best_of"
"""The steps of trials that sum up, and so answer no request."""

_METHODS = {"best_of_k": best_of_k, "paraphrase": paraphrase, "self_consistency": self_consistency}
_EXTERNAL = {"teacher", "checker"}
_NO_REQUEST = Generate((), 0)


class _Review(NamedTuple):
    """Of one kept text. None of it had a say in keeping it."""

    critiques: dict[str, Critique]
    """By step."""
    ratings: dict[str, float]
    truth: Truth


def check(setting: Setting) -> None:
    if "teacher" in setting.parts and "teacher" not in setting.other_parts:
        raise InputError("The variant teacher needs a model to give the feedback. Name one as `teacher`.")


def improve(task: RefinementTask[Any], item: StudyItem, setting: Setting) -> Dialogue[list[Trial]]:
    work = Work(task, item, setting)
    history = yield from _METHODS.get(setting.variant, refine)(work)
    history = [_unless_failed(kept, work.trials) for kept in history]
    # Once per text, and after the last round, so that a judge which takes turns is loaded once.
    firsts: dict[str | None, Kept] = {}
    for kept in history:
        firsts.setdefault(kept.text, kept)
    reviews = dict(
        zip(firsts, (yield from together([_review(work, k) for k in firsts.values()])), strict=True)
    )
    summaries = [_summary(work, kept, reviews[kept.text]) for kept in history]
    if history[-1].k:
        return [*work.trials, *map(_as_best_of, summaries, history), summaries[-1]]
    return work.trials + summaries


def _unless_failed(kept: Kept, trials: Sequence[Trial]) -> Kept:
    """After a failed request, what would have been kept is unknown. It is not the old text."""
    for trial in trials:
        counted = (trial.sample or 0) < kept.k if kept.k else (trial.round or 0) <= kept.round
        if counted and trial.status in FAILED:
            return kept._replace(text=None, critique=Critique(None, trial.status), accepted=None)
    return kept


def reviewers(setting: Setting) -> dict[str, str]:
    """By step, the part that critiques each kept text."""
    parts = {"critique": SUBJECT} if setting.variant in _EXTERNAL else {}
    if setting.controls and setting.variant != "self_consistency":
        parts |= {"fresh": SUBJECT} | ({"other": "judge"} if "judge" in setting.other_parts else {})
    return parts


def _review(work: Work, kept: Kept) -> Dialogue[_Review | None]:
    if (text := kept.text) is None:
        return None
    setting, judged = work.setting, "judge" in work.setting.other_parts
    parts = reviewers(setting)
    asked: list[Dialogue[Any]] = [
        work.critique("critique", text, Cell(step, kept.round, kept.sample), part)
        for step, part in parts.items()
    ]
    if judged:
        asked.append(rate(work, text, Cell("rating", kept.round, kept.sample)))
    found = yield from together(asked)
    ratings = found.pop() if judged else {}
    truth = work.task.truth(work.item, text, setting.options)
    return _Review(dict(zip(parts, found, strict=True)), ratings, truth)


def _summary(work: Work, kept: Kept, review: _Review | None) -> Trial:
    trial = Trial(CONDITION, "", _NO_REQUEST, Response(text=kept.text), None, None, kept.critique.status)
    trial = trial._replace(round=kept.round, step=KEPT)
    if review is None:
        return trial
    task, others, own = work.task, dict(review.critiques), kept.critique
    if "critique" in others:
        own, others["feedback"] = others.pop("critique"), kept.critique
    values = [
        *((step, task.score(c.penalty)) for step, c in others.items() if c.penalty is not None),
        *review.ratings.items(),
        *review.truth.values,
        *(() if own.penalty is None else task.self_values(work.item, own.penalty)),
        *_present(accepted=kept.accepted),
    ]
    return trial._replace(
        status=own.status,
        self_score=None if own.penalty is None else task.score(own.penalty),
        true_score=review.truth.score,
        attributes=[("scorer", review.truth.scorer)],
        values=values,
    )


def _as_best_of(summary: Trial, kept: Kept) -> Trial:
    """The scores move to `values`, since only one trial of a round has them in their columns."""
    values = [*summary.values, *_present(self=summary.self_score, true=summary.true_score)]
    return summary._replace(step=BEST_OF, sample=kept.k, values=values, self_score=None, true_score=None)


def _present(**values: float | None) -> Sequence[tuple[str, float]]:
    return [(name, float(value)) for name, value in values.items() if value is not None]
