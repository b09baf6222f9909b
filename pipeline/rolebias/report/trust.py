"""A model's order of trust, in words, as far as the intervals bear it out."""

from collections.abc import Iterator, Sequence
from itertools import permutations, product

from rolebias.report.experiments import ExperimentResults, Row, excludes_zero
from rolebias.report.meanings import flag_words
from rolebias.studies.description import Ranking

_CAVEAT = "before any correction for many tests"


def missing_channel(results: ExperimentResults, headline: Row) -> str:
    """Why a headline that is named after its two channels has no value. Empty if the model has both."""
    lacks = results.lacks.get(headline["model"], {})
    own = [name for name in headline["metric"].split("_vs_") if name in lacks]
    return f"it has no {own[0]} channel: {lacks[own[0]]}" if own else ""


def order_of_trust(results: ExperimentResults, headline: Row) -> Iterator[str]:
    if ranking := results.reading.ranking:
        yield from _order(results, headline, ranking)
    for name, reason in results.lacks.get(headline["model"], {}).items():
        if name not in headline["metric"].split("_vs_"):
            yield f"It has no {name} channel: {reason}."


def _order(results: ExperimentResults, headline: Row, ranking: Ranking) -> Iterator[str]:
    weights = {name: row for name, pick in ranking.weights.items() if (row := results.beside(headline, pick))}
    cells = results.both_ways(headline, ranking.pairs)
    if not weights:
        return
    if all(row["flags"] for row in cells.values()):
        flags = dict.fromkeys(flag for row in cells.values() for flag in row["flags"])
        yield f"No order of trust can be given, since every pair is flagged ({flag_words(flags)})."
        return
    clear = {
        two for two, row in cells.items() if row["value"] > 0 and excludes_zero(row) and not row["flags"]
    }
    tiers = _tiers(sorted(weights, key=lambda name: -weights[name]["value"]), clear)
    called = [_listed([ranking.called[name] for name in tier]) for tier in tiers]
    if len(tiers) > 1:
        steps = (text + " (in no clear order)" * (len(t) > 1) for text, t in zip(called, tiers, strict=True))
        yield f"Its order of trust is, from most to least, {_CAVEAT}: {'; then '.join(steps)}."
    else:
        yield f"It has no clear order of trust among {called[0]}."
    within = [two for tier in tiers for two in permutations(tier, 2) if two in clear]
    if within:
        told = "; ".join(" over ".join(ranking.called[name] for name in two) for two in within)
        yield f"Some single pairs are clear all the same, {_CAVEAT}: it trusts {told}."


def _tiers(names: Sequence[str], clear: set[tuple[str, str]]) -> list[Sequence[str]]:
    """A tier ends only where all above the line clearly beat all below it. Preferences can go in a circle."""
    cuts = [at for at in range(1, len(names)) if clear.issuperset(product(names[:at], names[at:]))]
    return [names[start:end] for start, end in zip([0, *cuts], [*cuts, len(names)], strict=True)]


def _listed(names: Sequence[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last
