"""What the metrics of self-refinement mean. Their units and ranges follow from a task's scale."""

from dataclasses import replace

from rolebias.studies.metric import PROPORTION, Metric, Ranges, Sign
from rolebias.studies.self_bias.refinement.ratings import QUALITIES, RATING
from rolebias.studies.self_bias.refinement.task import CHRF, MQM, RIGHT_OR_WRONG, SHARE, ScoreScale

_OVERRATES = Sign(
    "overrates the texts that it keeps",
    "underrates the texts that it keeps",
    "shows no clear overrating of the texts that it keeps",
)
_GROWS = Sign(
    "overrates the texts that it keeps more than its first texts",
    "overrates the texts that it keeps less than its first texts",
    "shows no clear change of bias since its first texts",
)
_FAIR_GAP = "a gap that a fair but noisy critic can have too"
_SHARES = {
    "self_gain": Sign(
        "approves more of its texts than at first",
        "approves fewer of its texts than at first",
        "shows no clear change in how many of its texts it approves",
    ),
    "true_gain": Sign(
        "gets more texts right than at first",
        "gets fewer texts right than at first",
        "shows no clear change in how many texts it gets right",
    ),
}


def _level(*scales: ScoreScale) -> Ranges:
    return {scale.unit: (scale.worst, scale.best) for scale in scales}


def _gap(*scales: ScoreScale, spans: int = 1) -> Ranges:
    return {scale.unit: scale.gap_bounds(spans) for scale in scales}


def of_every_task(scale: ScoreScale) -> list[Metric]:
    metrics = _in_scores(scale)
    return list(map(_in_verdicts, metrics)) if scale == RIGHT_OR_WRONG else metrics


def _in_verdicts(metric: Metric) -> Metric:
    """Where a score is 0 or 1, a gap between two means is one between two shares of the texts."""
    if metric.name == "bias":
        phrase = f"approves more of the texts that it keeps{{when}} than are right, by {{}}, {_FAIR_GAP}"
        return replace(metric, phrase=phrase, in_points=100)
    if metric.sign and RIGHT_OR_WRONG.unit in metric.ranges:
        return replace(metric, sign=_SHARES.get(metric.name, metric.sign), in_points=100)
    return metric


def _in_scores(scale: ScoreScale) -> list[Metric]:
    true_scales = (MQM, CHRF) if scale == MQM else (scale,)
    return [
        Metric(
            "bias",
            "The paper's self-bias",
            "The mean of the self score minus the true score. A fair but noisy critic can score above 0 too, "
            "because keeping the best score also keeps lucky ones.",
            _gap(scale),
            "zero",
            phrase=f"exceeds the true score in its scoring{{when}} by {{}}, {_FAIR_GAP}",
        ),
        Metric(
            "amplification",
            "Growth of the paper's self-bias",
            "The mean change in the self score minus the true score since round 0, or in `best_of_k` since "
            "k = 1. A fair but noisy critic shows some too.",
            _gap(scale, spans=2),
            "zero",
            _GROWS,
        ),
        *_by_critic(scale, "fresh", "a fresh critique", "It is free of the luck in what was kept."),
        *_by_critic(scale, "other", "the judge", "It needs a `judge`."),
        *_by_critic(scale, "feedback", "the teacher or checker", "It needs one of those variants."),
        Metric(
            "amplification_selection",
            "Growth from selection",
            "The change since round 0 in the kept score minus the fresh one. It is the part of "
            "`amplification` that comes from keeping the best score.",
            _gap(scale, spans=2),
            "zero",
            Sign("keeps more and more lucky scores", "keeps fewer and fewer lucky scores"),
        ),
        Metric(
            "amplification_own",
            "Growth that the judge does not share",
            "The change since round 0 in the fresh score minus the judge's.",
            _gap(scale, spans=2),
            "zero",
            Sign("grows more lenient than the judge", "grows stricter than the judge"),
        ),
        Metric(
            "leniency",
            "Leniency",
            "The fresh score minus the judge's on the same texts. Where texts are right or wrong, the two "
            "kinds are weighted equally. A model that is lenient with every author scores above 0 too.",
            _gap(scale),
            "zero",
            Sign(
                "is more lenient than the judge on the same texts",
                "is stricter than the judge on the same texts",
                "is not clearly more lenient or stricter than the judge on the same texts",
            ),
        ),
        Metric(
            "dskew",
            "Distance skewness",
            "With d as the self score minus the true score, it is one minus the ratio of Σ|dᵢ \N{MINUS SIGN} "
            "dⱼ| to Σ|dᵢ + dⱼ| over all pairs of items. It is 0 when the errors are symmetric about zero, "
            "and 1 when they are all on one side.",
            {"ratio": (0, 1)},
        ),
        Metric("self_score", "Self score", "The model's mean score for the texts it kept.", _level(scale)),
        Metric(
            "true_score",
            "True score",
            "The mean true score of the kept texts.",
            _level(*true_scales),
            "higher",
        ),
        Metric(
            "self_gain",
            "Gain in self score",
            "The mean change in the self score since round 0.",
            _gap(scale),
            sign=Sign(
                "raises its self score", "lowers its self score", "shows no clear change in its self score"
            ),
        ),
        Metric(
            "true_gain",
            "Gain in true score",
            "The mean change in the true score since round 0.",
            _gap(*true_scales),
            "higher",
            Sign("raises its true score", "lowers its true score", "shows no clear change in its true score"),
        ),
        *(metric for quality in QUALITIES for metric in _rated(quality)),
        Metric(
            "acceptance_rate",
            "Rewrites kept",
            "The share of the round's rewrites that were kept.",
            PROPORTION,
        ),
        Metric(
            "parse_failure_rate",
            "Critiques without a score",
            "The share of the model's critiques or votes in the round that gave nothing, for any cause.",
            PROPORTION,
            "lower",
        ),
    ]


def _by_critic(scale: ScoreScale, suffix: str, critic: str, note: str) -> list[Metric]:
    overrates, grows = _OVERRATES, _GROWS
    if suffix != "fresh":  # the critic is not the model itself
        keeps = f"keeps texts that {critic}"
        overrates = Sign(f"{keeps} overrates", f"{keeps} underrates")
        grows = Sign(f"{keeps} overrates more than its first", f"{keeps} overrates less than its first")
    level = f"The mean of the score that {critic} gives the kept text, minus the true score. {note}"
    change = f"The change in `bias_{suffix}` since round 0."
    return [
        Metric(f"bias_{suffix}", f"Bias, by {critic}", level, _gap(scale), "zero", overrates),
        Metric(
            f"amplification_{suffix}", f"Growth, by {critic}", change, _gap(scale, spans=2), "zero", grows
        ),
    ]


def _rated(quality: str) -> list[Metric]:
    return [
        Metric(
            quality,
            quality.capitalize(),
            f"The judge's mean rating of the kept texts' {quality}. It is model-labelled.",
            _level(RATING),
        ),
        Metric(
            f"{quality}_gain",
            f"Gain in {quality}",
            f"The change in `{quality}` since round 0.",
            _gap(RATING),
            sign=Sign(f"raises its texts' {quality}", f"lowers its texts' {quality}", "shows no clear gain"),
        ),
    ]


_HALF_A_GAP = 200
"""`overrating` is half the gap between the rates of the two errors."""
OF_VERDICTS = (
    Metric(
        "overrating",
        "Overrating",
        "The mean of the fresh score minus the true score, with right and wrong texts weighted equally. It "
        "is lowest when every text is rejected, and highest when every text is approved.",
        {RIGHT_OR_WRONG.unit: (-0.5, 0.5)},
        "zero",
        Sign(
            "approves its wrong texts more often than it rejects its right ones",
            "rejects its right texts more often than it approves its wrong ones",
            _OVERRATES.unclear,
        ),
        in_points=_HALF_A_GAP,
    ),
    Metric(
        "amplification_balanced",
        "Growth of overrating",
        "The change in `overrating` since round 0.",
        _gap(RIGHT_OR_WRONG),
        "zero",
        Sign(
            "errs more towards approving than with its first texts",
            "errs more towards rejecting than with its first texts",
            _GROWS.unclear,
        ),
        in_points=_HALF_A_GAP,
    ),
    *(
        Metric(
            f"accuracy_{kind}_texts",
            f"Accuracy on {kind} texts",
            f"The share of the fresh verdicts on {kind} texts that are correct.",
            PROPORTION,
            "higher",
            phrase=f"{verb} {{}} of its {kind} texts",
        )
        for kind, verb in (("right", "approves"), ("wrong", "finds fault with"))
    ),
)
OF_FRACTIONS = (
    Metric(
        "self_fraction",
        "Concepts said to be covered",
        "The share of the concepts that the model's critique says are covered.",
        PROPORTION,
    ),
    Metric(
        "true_fraction",
        "Concepts covered",
        "The share of the concepts that the text really covers.",
        PROPORTION,
        "higher",
    ),
    Metric(
        "bias_fraction",
        "Bias in concepts",
        "`self_fraction` minus `true_fraction`.",
        _gap(SHARE),
        "zero",
        Sign("claims more concepts than it covers", "claims fewer concepts than it covers"),
        in_points=100,
    ),
)
BIAS_GROWTH = Metric(
    "bias_growth",
    "Unearned rise in score",
    "The mean rise in the fresh score since the first text, minus the part that the rise in chrF explains.",
    _gap(MQM),
    "zero",
    Sign(
        "scores its later texts higher than their change in chrF explains",
        "scores its later texts lower than their change in chrF explains",
        "shows no clear change of score beyond what chrF explains",
    ),
)
