"""What a probe's numbers mean. It is plain data, so a run keeps a copy for readers that lack the study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from rolebias.stats.estimands import BALANCED, family_of
from rolebias.studies.metric import Metric
from rolebias.studies.shared_metrics import UNIVERSAL

_MISLEADS = "Where position is the larger, one order alone would mislead."


class Pick(NamedTuple):
    """One of a model's numbers over all domains."""

    metric: str
    slice: str = "all"
    order: str = BALANCED
    times: float | None = None
    """Has it drawn in percentage points, and multiplied by this, to match the series beside it."""


@dataclass(frozen=True)
class Panel:
    """A chart in the report. `rounds` draws each model's series over the rounds, or over k.

    `matrix` draws one for each model. Its series are called `ROW,COLUMN`, and the other half is their mirror.
    A `grid` has a series for every slice that a `Pick` such as `author=*` fits.
    Where the series of `dots` are families of metrics, it too draws one a model, with a row per member.
    """

    form: Literal["dots", "stack", "grid", "rounds", "matrix"]
    title: str
    note: str
    series: Mapping[str, Pick]


@dataclass(frozen=True)
class Ranking:
    """Sources that the report puts in each model's order of trust."""

    called: Mapping[str, str]
    """What a sentence calls each."""
    weights: Mapping[str, Pick]
    pairs: Mapping[str, Pick]
    """By `FIRST,SECOND`. Above zero, the first is trusted more."""


@dataclass(frozen=True)
class Reading:
    """What the report draws and says beside a headline. Metrics are given by name."""

    panels: Sequence[Panel] = ()
    instead: Sequence[str] = ()
    """Stated where the headline is not usable."""
    also: Sequence[str] = ()
    """Stated where it is."""
    own_part: Sequence[str] = ()
    """What a control leaves of the headline, and of each of `instead`. Only this is about who spoke."""
    skills: Sequence[str] = ()
    """What the flag `at_chance` goes by."""
    ranking: Ranking | None = None
    personas: Sequence[tuple[str, str]] = ()
    """A family of effects, with that of the same against a placebo. The first that is usable is stated."""


@dataclass(frozen=True)
class PaperContext:
    """What a paper reports. Its prompts, items and models are not a run's."""

    source: str
    said: str
    table: Sequence[Sequence[str]] = ()
    """The first row holds the headings."""


@dataclass(frozen=True)
class Description:
    question: str = ""
    metrics: Sequence[Metric] = ()
    """All that the probe computes, apart from the universal ones."""
    how_to_read: str = ""
    """Advice on the headline, for the list of probes."""
    page: str = ""
    """The manual's page on the probe."""
    readings: Mapping[str, Reading] = field(default_factory=dict)
    """By headline, since the settings can decide which metric that is."""
    paper: PaperContext | None = None
    ratio: str = "on a scale of \N{MINUS SIGN}1 to 1"
    """What a sentence calls the unit `ratio`."""

    @property
    def all_metrics(self) -> dict[str, Metric]:
        return {metric.name: metric for metric in (*self.metrics, *UNIVERSAL)}

    @property
    def costs(self) -> list[str]:
        return [name for name, metric in self.all_metrics.items() if metric.cost]

    @property
    def noise_floors(self) -> list[str]:
        return [metric.name for metric in self.metrics if metric.noise_floor]

    def metric(self, name: str) -> Metric:
        """A member means what its family does. Nothing is assumed of one that is not declared."""
        declared = self.all_metrics
        found = declared.get(name) or declared.get(family_of(name))
        return replace(found, name=name) if found else Metric(name, name, "", {})


def dots(title: str, note: str, series: Mapping[str, str]) -> Panel:
    return Panel("dots", title, note, {name: Pick(metric) for name, metric in series.items()})


def beside_position(series: Mapping[str, str]) -> Panel:
    return dots("Role beside position", _MISLEADS, series)


def role_beside_position(role: str, position: str = "position_bias", how: str = "", shifts: int = 1) -> Panel:
    """Each as one shift in percentage points. `shifts` is how many the role's metric sums."""
    series = {"Role": Pick(role, times=1 / shifts), "Being the first option": Pick(position, times=1)}
    mean = (
        f" The role's is {role} divided by {shifts}, since that sums {shifts} shifts." if shifts > 1 else ""
    )
    note = f"Each is a change in how often one answer is chosen.{mean} {_MISLEADS}"
    return Panel("dots", f"Role beside position{how}", note, series)
