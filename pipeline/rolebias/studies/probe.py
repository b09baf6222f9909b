"""What a study provides to the pipeline."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple

from rolebias.exchange import Dialogue, Request, Response
from rolebias.hashing import digest
from rolebias.items.records import ItemT
from rolebias.stats.estimands import Analysis


class Setting(NamedTuple):
    """All that a protocol may depend on, besides its item and the responses."""

    mode: str
    variant: str = "default"
    seed: int = 0
    max_tokens: int | None = None
    base_model: bool = False


class Trial(NamedTuple):
    """One response in its design cell."""

    condition: str
    order: str
    request: Request
    response: Response
    labels: Sequence[str] | None
    verdict: str | None
    status: str
    attributes: Sequence[tuple[str, str]] = ()
    values: Sequence[tuple[str, float]] = ()
    round: int | None = None
    step: str | None = None
    sample: int | None = None


@dataclass(frozen=True)
class Probe(Generic[ItemT]):
    """One experiment of a study, with one scale."""

    study: str
    name: str
    item_type: type[ItemT]
    built_in: Callable[[int, int | None], Iterable[ItemT]]
    """The items for a seed. It may stop at the given number per domain."""
    protocol: Callable[[ItemT, Setting], Dialogue[list[Trial]]]
    analyse: Callable[[str], Analysis]
    """The metrics of a mode."""
    example: ItemT
    """A fixed item, whose prompts stand for the wording in the protocol's hash."""
    rules: str
    """Names the parsing and scoring rules. Change it when they change."""
    conditions: Sequence[str]
    orders: Sequence[str]
    verdicts: Sequence[str]
    trial_columns: Sequence[str]
    """What `aggregate` needs besides model, domain and item_id."""
    has_right_answers: bool
    shown: Sequence[str]
    """The headline metric, then those to read beside it."""
    modes: Sequence[str] = ("logprob", "generate")
    variants: Sequence[str] = ("default",)

    def protocol_hash(self, setting: Setting) -> str:
        # Without the seed and the model's class, so that all of a sweep's models can be compared.
        prompts = next(self.protocol(self.example, setting._replace(seed=0, base_model=False)))
        return digest(self.study, self.name, self.rules, prompts).hex()[:16]
