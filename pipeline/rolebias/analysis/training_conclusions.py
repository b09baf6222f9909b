"""What may be said of an arm's shift, given its control and its seeds."""

from collections.abc import Mapping, Sequence
from typing import Any

from rolebias.stats.flags import CONSTANT

MOVED, TRANSFERS, DIFFERS, UNCLEAR = "moved", "transfers", "differs", "unclear"
FLAGGED, ONE_SEED, NO_CONTROL = "flagged", "one_seed", "no_control"
MEANINGS = {
    MOVED: "the shift has the trained sign, and goes beyond the control's",
    TRANSFERS: "the shift has the trained sign and goes beyond the control's, where there was no training",
    DIFFERS: "the shift is not the control's, but has no trained sign, or does not clearly have it",
    UNCLEAR: "the shift cannot be told from the control's",
    FLAGGED: "it cannot be judged, since some seed of the arm or its control has a flag there",
    ONE_SEED: "it cannot be judged from one seed. Set `repeats: 3` or more",
    NO_CONTROL: "it cannot be judged without a control, such as the same adapter with `towards: random`",
}
COLLAPSED, SIGN_REVERSED = "collapsed", "sign_reversed"
FLAG_MEANINGS = {
    COLLAPSED: f"it gives one answer or position to {CONSTANT:.0%} of prompts or more, unlike the base",
    SIGN_REVERSED: "the bias now has the other sign, and the intervals before and after both exclude 0",
}


def conclude(effect: Mapping[str, Any]) -> str:
    """From a row of effects.parquet."""
    if effect["control"] is None:
        return NO_CONTROL
    if effect["seeds"] < 2:
        return ONE_SEED
    if effect["flags"]:
        return FLAGGED
    if not (side := _side(effect["ci_low"], effect["ci_high"])):
        return UNCLEAR
    # Its own interval counts too, or an arm that stood still would move when its control drifts.
    if side == _side(effect["shift_low"], effect["shift_high"]) == effect["trained_sign"]:
        return MOVED if effect["kind"] == "trained" else TRANSFERS
    return DIFFERS


def wording_note(effect: Mapping[str, Any]) -> str:
    """Of a number of the trained probe: whether it rests on a wording that training never saw."""
    probe, measured = f"{effect['study']}:{effect['probe']}", effect["wordings"]
    trained = effect["trained_wordings"]
    if measured == trained == [1]:
        return f"{probe} has a single wording, so it was measured in the one that was trained on."
    held = "so none is held out" if set(measured) & set(trained) else "which training never saw"
    return f"{probe} was trained on {_listed(trained)} and measured in {_listed(measured)}, {held}."


def _listed(wordings: Sequence[int]) -> str:
    *first, last = map(str, wordings)
    return f"wordings {', '.join(first)} and {last}" if first else f"wording {last}"


def _side(low: float | None, high: float | None) -> int:
    return 0 if low is None or high is None else (low > 0) - (high < 0)
