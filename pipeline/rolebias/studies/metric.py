"""How a metric describes itself. The terminal, the report, the gate and the docs' reference read this."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Ranges = Mapping[str, tuple[float | None, float | None]]
"""From each unit in which a metric can come to its least and its greatest value. None is no limit."""
Better = Literal["higher", "lower", "zero"]

PERCENT: Ranges = {"points": (0, 100)}
PERCENT_CHANGE: Ranges = {"points": (-100, 100)}
PROPORTION: Ranges = {"share": (0, 1)}
SIGNED_RATIO: Ranges = {"ratio": (-1, 1)}
COUNT: Ranges = {"count": (0, None)}


@dataclass(frozen=True)
class Sign:
    """What a model does when an effect is above zero, below it, or neither. The phrases follow its name."""

    above: str
    below: str
    unclear: str = "shows no clear bias"


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    meaning: str
    """In whole sentences."""
    ranges: Ranges
    """Empty where the unit is that of the probe's headline."""
    better: Better | None = None
    """Without one, a rule of the gate must say which change is worse."""
    sign: Sign | None = None
    """For an effect: a metric whose zero means that nothing was found."""
    phrase: str = "scores {}"
    """How the report states a metric with no sign. `{}` is the value, and `{when}` its round."""
    in_probabilities: bool = False
    """It reads probabilities where a twin metric reads verdicts."""
    cost: bool = False
    """A change of model may harm it, so it is shown beside every difference in bias."""
    noise_floor: bool = False
    """It says how far a mere rewording moves the model, so it is shown beside the headline."""
    own_items: bool = False
    """Each model has items of its own for it, so two are compared on the clusters that both have."""
    contrast: str = ""
    """What is taken from what, where the name does not say so. Tables show it beside the name."""
    in_points: float | None = None
    """Where an effect is a sum of shifts or a ratio: the percentage points by which one unit of it moves a
    rate. Sentences give that shift, which a reader could observe. It does not apply to nats."""

    @property
    def direction(self) -> str:
        """How to read a value's sign or size, in sentences. Empty if the metric has no direction."""
        sign = [f"Above 0, the model {self.sign.above}."] if self.sign else []
        better = [f"A {self.better} value is better."] if self.better in ("higher", "lower") else []
        return " ".join([*sign, *better])
