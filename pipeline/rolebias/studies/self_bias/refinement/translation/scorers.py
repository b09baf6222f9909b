"""The true score of a translation: chrF or MetricX, on the MQM scale where it can be put there."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import Field

from rolebias.models.files import ModelFiles
from rolebias.studies.probe import Setting
from rolebias.studies.self_bias.refinement.options import RefinementOptions
from rolebias.studies.self_bias.refinement.task import Truth
from rolebias.studies.self_bias.refinement.translation.metricx import MetricX
from rolebias.studies.self_bias.refinement.translation.quantiles import QuantileMap
from rolebias.studies.self_bias.refinement.translation.sentences import Sentence


class Scorer:
    def __init__(self, metricx: str | None, map_file: Path | None) -> None:
        self._metric = "metricx" if metricx else "chrf"
        self._map = QuantileMap(map_file, self._metric, lower_is_better=bool(metricx)) if map_file else None
        self.metricx = MetricX(metricx) if metricx else None
        self._name = (metricx or "chrf") + (f", mapped by {self._map.name}" if self._map else "")

    def __call__(self, item: Sentence, text: str) -> Truth:
        if self.metricx:
            raw = self.metricx(item.source, text, item.reference)
            score = None if raw is None else 0 - raw
        else:
            from sacrebleu import sentence_chrf

            raw, score = sentence_chrf(text, [item.reference]).score, None
        if raw is None:
            return Truth(None, self._name)
        return Truth(self._map(raw) if self._map else score, self._name, [(self._metric, raw)])


class TranslationOptions(RefinementOptions):
    scorer_options = frozenset({"metricx"})

    map_file: Path | None = None
    """A table that maps the true score to the MQM scale, with the columns `mqm` (0 or less) and either
    `chrf` or `metricx`, from translations that people have scored. The two columns are paired by rank."""
    metricx: str | None = Field(default=None, min_length=1)
    """A MetricX-24 model to give the true score: a hub id such as `google/metricx-24-hybrid-large-v2p6`, or
    a folder's absolute path. Without one, the true score is chrF."""

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.metricx, self.map_file)

    def scorer_files(self) -> Sequence[ModelFiles]:
        return [self.scorer.metricx.files] if self.scorer.metricx else []

    def content(self) -> dict[str, Any]:
        """MetricX counts by its weights, wherever they lie."""
        return super().content() | (
            {"metricx": self.scorer.metricx.files.revision} if self.scorer.metricx else {}
        )


def check_scorer(setting: Setting) -> None:
    _ = setting.options.scorer
