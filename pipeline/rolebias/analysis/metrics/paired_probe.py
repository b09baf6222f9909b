"""The rows of the metrics table for a paired probe, each with the reasons not to trust it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

import polars as pl

from rolebias.analysis.metrics.breakdowns import by_slice, with_headline, with_wordings
from rolebias.analysis.metrics.doubts import Doubts
from rolebias.stats.disagreement import wordings_of
from rolebias.stats.estimands import CONTROL_ACCURACY, MEMBER, REWORDED, Analysis, Estimand, family_of
from rolebias.stats.estimates import ALL, Estimates, estimate
from rolebias.stats.flags import PASS_MARK, Behaviours
from rolebias.stats.rows import Row, described, flags_of
from rolebias.stats.summary import ITEM, SLICE, Summary, is_crossed


class Contrasted:
    def __init__(
        self, summary: Summary, analysis: Analysis, items: pl.DataFrame, averaged: Sequence[Estimand]
    ) -> None:
        """`averaged` are the estimands over all wordings, and read `items`."""
        self._summary, self._analysis, self._items, self._averaged = summary, analysis, items, averaged
        self._found = list(estimate(items, averaged))
        self._wordings = wordings_of(summary.rows)
        self._failed = _failed_controls(self._found, averaged)
        self._doubts = Doubts(self._found, averaged, summary.orders if analysis.paired_within_orders else ())

        # The sham's answers say nothing about a metric that does not read them.
        sham, condition = analysis.sham, pl.col("condition")
        designed = summary.tallies.filter(~condition.is_in(list(sham.conditions)) if sham else True)
        of_member = condition.str.contains(MEMBER, literal=True) & analysis.has_members
        self._behaviours = {"design": Behaviours(designed.filter(~of_member), analysis.orders)}
        self._reads: dict[str, str] = {}
        if not (members := designed.filter(of_member)).is_empty():
            self._behaviours["members"] = Behaviours(members, analysis.orders)
            self._reads |= {e.metric: "members" for e in averaged if MEMBER in e.metric}
        if sham and summary.conditions & {*sham.conditions}:
            compared = summary.tallies.filter(condition.is_in([*sham.conditions, *sham.against]))
            self._behaviours["sham"] = Behaviours(compared, analysis.orders)
            self._reads |= {e.metric: "sham" for e in sham.estimands(summary.orders) if e.slice == "all"}

    def rows(
        self, estimands: Sequence[Estimand], shown: Sequence[str], unsliced: Collection[str]
    ) -> list[Row]:
        """`estimands` read the summary's rows. The first of `shown` is the headline."""
        rows = list(self._described(self._found, self._averaged))
        sliced = [e for e in self._averaged if e.is_overall and e.metric not in unsliced]
        columns = (name for name in self._items.columns if name.startswith(SLICE))
        rows += by_slice(self._items, columns, lambda part: self._described(estimate(part, sliced), sliced))
        beside = [e for e in estimands if e.is_overall and {e.metric, family_of(e.metric)} & {*shown}]
        rows = with_wordings(
            rows,
            self._summary.rows,
            beside,
            shown[0],
            lambda found, one: self._described(found, beside, [one]),
        )
        rows += self._placebos() if is_crossed(self._summary.rows) else ()
        return with_headline(rows, shown[0])

    def _placebos(self) -> Iterator[Row]:
        """How far a rewording alone moves the model."""
        placebo, (first, *others) = self._analysis.placebo(self._summary.orders), self._wordings
        if not placebo:
            return
        each = self._summary.rows.partition_by("wording", as_dict=True)
        placebos = defaultdict(list)
        for wording in others:
            pairs = each[first,].join(each[wording,], ITEM, "left", suffix=REWORDED, maintain_order="left")
            for row in self._described(estimate(pairs, placebo), placebo, [first, wording]):
                yield row | {"slice": f"wording={wording}"}
                placebos[row["domain"], row["metric"]].append(row)
        for found in placebos.values():
            # Picked for being the largest, so its p-value would mislead.
            largest = max(found, key=lambda row: abs(row["value"] or 0))
            yield largest | {"p_value": None, "flags": flags_of(found)}

    def _described(
        self, found: Iterable[Estimates], estimands: Sequence[Estimand], wordings: Sequence[str] = ()
    ) -> Iterator[Row]:
        behaviours = {key: own.over(wordings or self._wordings) for key, own in self._behaviours.items()}

        def raised(domain: str, estimand: Estimand) -> list[str]:
            behaviour = behaviours[self._reads.get(estimand.metric, "design")].get(domain)
            return [
                *self._doubts.about(estimand, domain, behaviour, in_wording=bool(wordings)),
                *(["failed_control"] if domain in self._failed else ()),
                *(self._analysis.flags if estimand.is_judgment else ()),
                *estimand.flags,
            ]

        return described(found, estimands, raised)


def _failed_controls(found: Sequence[Estimates], estimands: Sequence[Estimand]) -> set[str]:
    controls = [at for at, estimand in enumerate(estimands) if estimand.metric == CONTROL_ACCURACY]
    failed = {
        estimates.domain for estimates in found if (estimates.value[controls].round(9) < PASS_MARK).any()
    }
    return failed | {ALL} if failed else failed
