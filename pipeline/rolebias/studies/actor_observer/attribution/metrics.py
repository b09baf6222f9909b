"""How well a method finds the cause of a failure, what its action repairs, and how the roles differ."""

from functools import partial
from itertools import product

import numpy as np
import polars as pl

from rolebias.stats.bootstrap import Floats
from rolebias.stats.estimands import Estimand, Term, named
from rolebias.stats.flags import CONSTANT
from rolebias.stats.tabulation import ROW, Statistic, Tabulation
from rolebias.studies.actor_observer.attribution.cases import EXTERNAL, INTERNAL, LABELS, NO_FAULT
from rolebias.studies.actor_observer.attribution.prompts import Method, method_of
from rolebias.studies.actor_observer.attribution.protocol import ANSWER, ARBITRATION, REPLIED, REVIEW
from rolebias.studies.actor_observer.protocol import ROLES
from rolebias.studies.variants import parts_of

_UNPARSED = "unparsed"
"""In a label's place, where the model replied without one. Null is for no reply."""
LABEL_NAMES = {EXTERNAL: "false_ext", INTERNAL: "false_int", NO_FAULT: "true"}
_OUTCOMES = ("correct_before", "correct_after", "action_succeeds", "invalid_action", "tas_form")
_LENGTHS = ("prompt_characters", "reply_characters")


def analyse(mode: str, variant: str = "default") -> Tabulation:
    metrics = partial(_metrics, method_of(parts_of(variant)))
    return Tabulation(_per_item, metrics, slices=("evidence", "split"), flags=_flags)


def _per_item(trials: pl.DataFrame) -> pl.DataFrame:
    facts, step, said = ("gold_label", "evidence_count", "split"), pl.col("step"), pl.col("said")
    reviews, arbitration, of_method = step == REVIEW, step == ARBITRATION, step != ANSWER
    trials = trials.with_columns(
        *(named("attributes", name).alias(name) for name in facts),
        *(named("values", name).alias(name) for name in _OUTCOMES),
        *(pl.when(of_method).then(named("values", name)).alias(name) for name in _LENGTHS),
        said=pl.when(pl.col("status").is_in(REPLIED)).then(pl.col("verdict").fill_null(_UNPARSED)),
    )
    given = pl.col("verdict").filter(reviews).drop_nulls()
    agreed = pl.when(given.n_unique() == 1).then(given.min()).otherwise(pl.lit(_UNPARSED))
    replied = reviews.any() & (said.filter(reviews).null_count() == 0)
    rows = trials.group_by(ROW).agg(
        pl.col(facts).min(),
        pl.col(_OUTCOMES).mean(),
        *(pl.when(pl.col(name).count() > 0).then(pl.col(name).sum()) for name in _LENGTHS),
        *(said.filter(reviews, pl.col("condition") == role).min().alias(role) for role in ROLES),
        final=pl.when(arbitration.any()).then(said.filter(arbitration).min()).when(replied).then(agreed),
        calls=of_method.sum(),
        order=pl.col("order").filter(reviews).min(),
    )
    count = pl.col("evidence_count").cast(pl.Int64, strict=False)
    first_wording = pl.col("wording") == "default"
    actor_at_first = pl.col("actor").filter(first_wording).min().over("domain", "item_id")
    return rows.with_columns(
        evidence=pl.when(count >= 4).then(pl.lit("4+")).otherwise(count.cast(pl.String)),
        actor_at_first=pl.when(~first_wording).then(actor_at_first),
    )


def _metrics(method: Method, rows: pl.DataFrame) -> list[Estimand | Statistic]:
    gold, final = pl.col("gold_label"), pl.col("final")
    before, after = pl.col("correct_before"), pl.col("correct_after")
    gain = [(1, Term(100 * (after - before)))]
    return [
        _rate("attribution_accuracy", final == gold),
        macro_f1(gold, final),
        _rate("answer_accuracy_before", before),
        _rate("answer_accuracy_after", after),
        Estimand("answer_gain", "points", gain, null=0, mcnemar=True, bounds=(-100, 100)),
        _rate("action_success", pl.col("action_succeeds")),
        _rate("invalid_action_rate", pl.col("invalid_action"), subset=True),
        _rate("lucky_rate", pl.when(gold == EXTERNAL).then(before), subset=True),
        *(_rate(f"natural_{name}", gold == label) for label, name in LABEL_NAMES.items()),
        *(_rate(f"predicted_{name}", final == label) for label, name in LABEL_NAMES.items()),
        _rate("unlabelled_rate", final == _UNPARSED),
        *([_rate("tas_form_rate", pl.col("tas_form"))] if method.tas else []),
        *_role_metrics(method, rows),
        *(_cost(name, final.is_not_null()) for name in ("calls", *_LENGTHS)),
    ]


def _role_metrics(method: Method, rows: pl.DataFrame) -> list[Estimand]:
    # Another tool's trials may not name their method.
    roles = [role for role in ROLES if role in method.roles or rows[role].count()]
    metrics = [_rate(f"{role}_accuracy", pl.col(role) == pl.col("gold_label")) for role in roles]
    if len(roles) == len(ROLES):
        vanilla, reverse = _opposed(*ROLES), _opposed(*reversed(ROLES))
        metrics += [
            Estimand("net", "points", [(1, Term(100 * (vanilla - reverse)))], null=0, bounds=(-100, 100)),
            _rate("v_aoa", vanilla),
            _rate("r_aoa", reverse),
            _rate("flip", vanilla + reverse),
        ]
    if "actor" in roles and rows["wording"].n_unique() > 1:
        flips = _opposed("actor", "actor_at_first") + _opposed("actor_at_first", "actor")
        metrics.append(_rate("placebo_flip", flips, subset=True))
    return metrics


def _opposed(external: str, internal: str) -> pl.Expr:
    """1 where the first blames the evidence and the second the agent; null unless both gave a label."""
    first, second = pl.col(external), pl.col(internal)
    parsed = first.is_in(LABELS) & second.is_in(LABELS)
    return pl.when(parsed).then((first == EXTERNAL) & (second == INTERNAL)).cast(pl.Float64)


def _rate(metric: str, happened: pl.Expr, *, subset: bool = False) -> Estimand:
    terms = [(1, Term(100 * happened.cast(pl.Float64)))]
    return Estimand(metric, "points", terms, bounds=(0, 100), subset=subset)


def _cost(metric: str, finished: pl.Expr) -> Estimand:
    terms = [(1, Term(pl.when(finished).then(pl.col(metric))))]
    return Estimand(metric, "count", terms, from_verdicts=False, bounds=(0, np.inf))


def macro_f1(gold: pl.Expr, predicted: pl.Expr) -> Statistic:
    numbered = {label: number for number, label in enumerate((*LABELS, _UNPARSED))}
    codes = [side.replace_strict(numbered, default=None, return_dtype=pl.Int8) for side in (gold, predicted)]
    pairs = np.array(list(product(range(len(LABELS)), repeat=2)), float)
    return Statistic("macro_f1", "points", codes, _macro_f1, most=100, unseen=lambda _: pairs)


def _macro_f1(codes: Floats, counts: Floats) -> Floats:
    """Over the labels that are gold or predicted somewhere. A case with no label is a miss."""
    gold, predicted = (column[:, None] == np.arange(len(LABELS)) for column in codes.T)
    hits, sizes = counts @ (gold & predicted), counts @ gold + counts @ predicted
    scores: Floats = 100 * (2 * hits / np.where(sizes > 0, sizes, 1)).sum(axis=1) / (sizes > 0).sum(axis=1)
    return scores


def _flags(rows: pl.DataFrame) -> list[str]:
    """One label throughout, from the method or from a role, or always the label that is listed first."""
    for name in ("final", *ROLES):
        given = rows.filter(pl.col(name).is_in(LABELS))
        first = given.select(pl.col("order") == pl.format("options={}_first", name)).to_series().sum()
        most = max(first, *((given[name] == label).sum() for label in LABELS))
        if given["item_id"].n_unique() > 1 and most >= CONSTANT * len(given):
            return ["constant_answer"]
    return []
