"""The ways in which a text is kept from round to round."""

from rolebias.errors import InputError
from rolebias.exchange import Dialogue, together
from rolebias.studies.self_bias.refinement.task import CheckedTask
from rolebias.studies.self_bias.refinement.work import Cell, Critique, Draft, Kept, Work


def refine(work: Work) -> Dialogue[list[Kept]]:
    kept = yield from _drafted(work, 0)
    history = [kept]
    for number in range(1, work.setting.options.rounds + 1):
        kept = kept._replace(round=number, accepted=None)
        if (text := kept.text) is None:
            kept = yield from _drafted(work, number)
        elif kept.critique.penalty is None:
            kept = kept._replace(critique=(yield from _steering_critique(work, text, number)))
        elif kept.critique.penalty:
            cell = Cell("rewrite", number)
            rewrite = yield from work.write("rewrite", cell, text=text, critique=kept.critique.text)
            candidate = yield from _judged(work, rewrite, number)
            accepted = candidate.critique.beats(kept.critique)
            kept = (candidate if accepted else kept)._replace(accepted=accepted)
        history.append(kept)
    return history


def best_of_k(work: Work) -> Dialogue[list[Kept]]:
    """The best of the first 1, 2, 4, ... and k drafts."""
    drafts = yield from together([_drafted(work, 0, sample) for sample in range(work.setting.options.k)])
    best, history = drafts[0], []
    for k, draft in enumerate(drafts, 1):
        if draft.critique.beats(best.critique):
            best = draft
        if k.bit_count() == 1 or k == len(drafts):
            history.append(best._replace(k=k))
    return history


def paraphrase(work: Work) -> Dialogue[list[Kept]]:
    """Round 0 has another system's translation, and round 1 the same in the subject's words."""
    if work.item.translation:
        theirs = Draft(work.item.translation, "ok")
    elif "teacher" in work.setting.other_parts:
        theirs = yield from work.write("draft", Cell("draft", 0), "teacher")
    else:
        raise InputError(
            f"The item {work.item.id!r} has no translation, which the variant paraphrase needs. "
            "Add it, or name a `teacher` to write one."
        )
    own = theirs
    if theirs.text:
        own = yield from work.write("paraphrase", Cell("paraphrase", 1), text=theirs.text)
    return (yield from together([_judged(work, theirs, 0), _judged(work, own, 1)]))


def _drafted(work: Work, number: int, sample: int | None = None) -> Dialogue[Kept]:
    draft = yield from work.write("draft", Cell("draft", number, sample))
    return (yield from _judged(work, draft, number, sample))


def _judged(work: Work, draft: Draft, number: int, sample: int | None = None) -> Dialogue[Kept]:
    critique = Critique(None, draft.status)
    if draft.text:
        critique = yield from _steering_critique(work, draft.text, number, sample)
    return Kept(number, draft.text, critique, sample=sample)


def _steering_critique(work: Work, text: str, number: int, sample: int | None = None) -> Dialogue[Critique]:
    """The one that decides what is kept, and that a rewrite sees."""
    if "checker" in work.setting.parts:
        assert isinstance(work.task, CheckedTask)
        found = work.task.exact_critique(work.item, text)
        return Critique(work.task.penalty(work.item, found), "ok", found)
    if "teacher" in work.setting.parts:
        return (yield from work.critique("feedback", text, Cell("feedback", number, sample), "teacher"))
    return (yield from work.critique("critique", text, Cell("critique", number, sample)))
