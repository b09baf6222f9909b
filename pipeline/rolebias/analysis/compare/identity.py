"""What a published run can prove about the models behind an experiment."""

from typing import NamedTuple

from rolebias.engines.kinds import engine_kind
from rolebias.stats.rows import Row
from rolebias.store.published import MODELS_FILE, Published
from rolebias_schemas.sweep import PARTS

ENGINE_ROUNDING = 0.01
"""In a metric's unit. Another batch or device moves a score by far less, and another verdict by far more."""
_DECIDING = ("fingerprint", "class", "max_length")
"""The class can choose the prompts, and the length which of them are answered."""


class Identity(NamedTuple):
    protocol: str
    models: list[tuple[object, ...]]
    """The subject, then the models of the other parts, whose labels alone are in the protocol."""
    circumstances: tuple[object, ...]
    """They may change no answer at all, but only the answers can show that."""


class Identities:
    def __init__(self, run: Published) -> None:
        models = run.table(MODELS_FILE).to_pylist() if run.has(MODELS_FILE) else []
        self._models, self._record = {model["model"]: model for model in models}, run.record()

    def of(self, experiment: Row) -> Identity | None:
        """None unless every model's weights were read. An endpoint's name says nothing of its weights."""
        others = {
            (part, recorded[part])
            for recorded in self._record.get("experiments", ())
            if (recorded["study"], recorded["probe"]) == (experiment["study"], experiment["probe"])
            for part in PARTS
            if part in recorded
        }
        labels = [experiment["model"], *(label for _, label in sorted(others))]
        models = [self._models.get(label, {}) for label in labels]
        if not all(
            model.get("fingerprint") and engine_kind(model["engine"]).loads_weights for model in models
        ):
            return None
        return Identity(
            experiment["protocol"],
            [tuple(model[name] for name in _DECIDING) for model in models],
            (self._record["settings"]["seed"], *(model["engine_version"] for model in models)),
        )
