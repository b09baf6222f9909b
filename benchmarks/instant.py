"""An engine that answers at once, so that only the pipeline around it is timed."""

from collections.abc import Sequence

from rolebias.engines import Completion, EngineConfig, EngineInfo, GenerateJob, ScoreJob


class InstantEngine:
    def __init__(self, config: EngineConfig) -> None:
        self.info = EngineInfo("1", config.device, "no model")

    def score(self, jobs: Sequence[ScoreJob]) -> list[list[float]]:
        # Varied, so that the tables compress no better than real ones.
        return [[-1 - hash((*job.context[-40:], *c)) % 9973 / 9973 for c in job.candidates] for job in jobs]

    def generate(self, jobs: Sequence[GenerateJob]) -> list[Completion | None]:
        return [Completion(job.context[-1:], None) for job in jobs]

    def close(self) -> None:
        pass
