"""Engines with no model, so that only the pipeline around them is timed."""

import json
import os
import time
from collections.abc import Sequence

import psutil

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


class TimedEngine(InstantEngine):
    """Waits `seconds` per prompt, and writes what it does, and where, to the file `log`."""

    def __init__(self, config: EngineConfig) -> None:
        import ray

        super().__init__(config)
        self._args = config.args
        self._note(
            model=config.folder,
            node=ray.get_runtime_context().get_node_id(),
            gpus=os.environ["CUDA_VISIBLE_DEVICES"],
            process_started=psutil.Process().create_time(),
        )

    def score(self, jobs: Sequence[ScoreJob]) -> list[list[float]]:
        since = time.time()
        time.sleep(self._args["seconds"] * len(jobs))
        self._note(since=since, prompts=len(jobs))
        return super().score(jobs)

    def close(self) -> None:
        self._note()

    def _note(self, **details: object) -> None:
        with open(self._args["log"], "a") as file:
            file.write(json.dumps({"pid": os.getpid(), "at": time.time(), **details}) + "\n")
