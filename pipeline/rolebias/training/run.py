"""The stages of a planned recipe: its training sets, each adapter and its aim, then the sweep of them all."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from rolebias._util.logs import event
from rolebias._util.stopping import Stop, Stopped
from rolebias.cluster.connection import Cluster
from rolebias.cluster.training import ClusterJob, run_job, workers_for
from rolebias.errors import ModelError
from rolebias.store.published import Published
from rolebias.store.status import RunStatus, now
from rolebias.sweep.plan import Plan
from rolebias.training import aim
from rolebias.training.adapters import write_adapter, write_checkpoints
from rolebias.training.arms import AIMED
from rolebias.training.effects import effects_table
from rolebias.training.flags import top_answer_shares
from rolebias.training.plan import RecipePlan, teachers_shortfall
from rolebias.training.shifts import shifts_table
from rolebias.training.side_sweeps import SideSweeps
from rolebias.training.trained import Trainee, training_table
from rolebias_schemas.sweep import Model, Study
from rolebias_schemas.training_tables import (
    EFFECTS_FILE,
    SHIFTS_FILE,
    TRAINING_FILE,
    VALIDATION,
    VALIDATION_FILE,
)

log = logging.getLogger(__name__)

_LOG_SECONDS = 30


class TrainingRun:
    def __init__(self, plan: RecipePlan, cluster: Cluster) -> None:
        self.plan, self._cluster = plan, cluster
        self.stop = Stop(plan.recipe.time_limit_seconds)
        self.base = plan.resolve_base(cluster)
        self._base_settings = plan.recipe.models[0]
        """As the user gave them. The resolved ones may skip compilation, which each sweep decides anew."""
        self.trainees: list[Trainee] = []
        self.lost_cases: str | None = None
        """A message, if a teacher's requests have failed."""
        self._sweeps = SideSweeps(plan.recipe, plan.folder, cluster, self.stop)
        self._validation: list[dict[str, Any]] = []
        self._status = RunStatus(started=now(), updated=now())
        for arm in plan.arms if self.base.device != "cpu" else ():
            workers_for(cluster, arm.settings, on_gpus=True)  # refuses more workers than there are GPUs

    @contextmanager
    def keeping_status(self) -> Iterator[None]:
        """For `rolebias status`, until the sweep keeps it."""
        self._status.process = self.plan.folder.holder()
        self._sweeps.ends_status = False
        self._note_stage("build")
        try:
            yield
        except BaseException as error:
            self._status.cause = self.stop.reason
            self._status.end_by(error)
            self._status.write(self.plan.folder)
            raise

    def build(self) -> None:
        self.trainees = self.plan.build(self.base, self._sweeps)
        self.lost_cases = teachers_shortfall(self.trainees)
        if self.lost_cases:
            log.warning(self.lost_cases)

    def train(self, one: Trainee) -> None:
        """Raises `ModelError`. One that has been trained before loads no weights."""
        job = one.job
        if one.parent and not one.parent.folder:
            raise ModelError(f"It starts from {one.parent.label}, which failed.")
        if not job.finished:
            if step := job.last_step():
                log.info("%s: going on from step %s of %s.", one.label, step, job.steps)
            if job.settings.qlora and not job.quantized:
                log.info("%s: QLoRA needs a GPU, so the base is not quantised.", one.label)
            self._note_stage(f"train {one.label}")
            job.write_tokens(one.training_set.rows)
            workers = workers_for(self._cluster, job.settings, self.base.device != "cpu")
            run_job(
                self._cluster,
                ClusterJob(job.train, job.folder, job.progress_file),
                workers,
                self.plan.recipe.wait_seconds,
                _Watch(one, self.stop, self._note_stage),
            )
        job.tokens_file.unlink(missing_ok=True)
        facts = one.facts()
        one.folder = write_adapter(job, self.plan.adapters_folder / one.label, facts, job.steps)
        write_checkpoints(job, one.folder, facts)
        summary = "{steps:,} steps; its {objective} went from {first_value:.3f} to {last_value:.3f}"
        log.info("%s: %s.", one.label, summary.format(**facts), extra=event("trained", model=one.label))

    def aim(self, one: Trainee) -> None:
        """Raises `ModelError`."""
        job, facts, settings = one.job, one.facts(), one.arm.settings.aim
        assert settings

        def validate(points: Sequence[aim.Point]) -> tuple[pl.DataFrame, pl.DataFrame]:
            folders = {s: write_adapter(job, job.folder / f"step-{s}", facts, s) for s, _ in set(points)}
            base = self._base_settings.model_copy(update={"label": aim.BASE})
            models = [self._model(p.label, folders[p.step], p.scale) if p.scale else base for p in points]
            text = [Study(name="capability:text", limit=8)]  # the other way to tell that a model is broken
            sweep = self._sweeps.run(models, one.arm.validation, self.plan.recipe.max_tokens, text)
            with sweep as (metrics, trials):
                return metrics, top_answer_shares(trials)

        rows = aim.choose(settings, one.arm.aimed_metric, job.kept_steps, validate)
        self._validation += (row | {"model": one.label} for row in rows)
        best = next(row for row in rows if row["chosen"])
        folder = self.plan.adapters_folder / f"{one.label}{AIMED}"
        facts["aim"] = {name: best[name] for name in ("metric", "target", "value")}
        one.aimed_folder = write_adapter(job, folder, facts, best["step"], best["scale"])
        choice = "step {step} at scale {scale:g}, where {metric} is {value:.3f} on the validation items"
        log.info("%s: chose %s.", folder.name, choice.format(**best))

    def fail(self, one: Trainee, error: ModelError) -> None:
        one.error = str(error)
        log.error("%s failed: %s", one.label, error)

    def sweep_plan(self) -> Plan:
        """Of the base and every adapter, on the test items."""
        models = [self._base_settings, *(self._model(folder.name, folder) for folder in self._folders())]
        plan = Plan(self.plan.recipe.model_copy(update={"models": models}))
        plan.folder = self.plan.folder
        return plan

    def tables(self, run: Published) -> dict[str, pa.Table]:
        arms = {folder.name: one.arm for folder, one in self._folders().items()}
        experiments = self.plan.sweep.experiments
        shifts = shifts_table(run, self.base.label, arms, [experiment.probe for experiment in experiments])
        return {
            SHIFTS_FILE: shifts,
            EFFECTS_FILE: effects_table(run, shifts, self.plan.arms, experiments),
            TRAINING_FILE: training_table(self.trainees),
            VALIDATION_FILE: pa.Table.from_pylist(self._validation, schema=VALIDATION),
        }

    def _note_stage(self, stage: str) -> None:
        self._status.stage = stage
        self._status.write(self.plan.folder)

    def _folders(self) -> dict[Path, Trainee]:
        return {folder: one for one in self.trainees for folder in (one.folder, one.aimed_folder) if folder}

    def _model(self, label: str, folder: Path, scale: float = 1) -> Model:
        own = {"name": str(folder), "label": label, "revision": None, "adapter_scale": scale}
        own |= {"step": None, "training_run": None}
        kin = {"class_": self.base.model_class, "family": self.base.family}
        return self._base_settings.model_copy(update=own | kin)


class _Watch:
    """Logs a job's progress now and then, and ends it when the run is told to stop."""

    def __init__(self, one: Trainee, stop: Stop, note_stage: Callable[[str], None]) -> None:
        self._one, self._stop, self._note_stage = one, stop, note_stage
        self._due, self._step = 0.0, -1.0

    def __call__(self, progress: dict[str, float]) -> None:
        if self._stop.reason:
            raise Stopped
        if progress.get("step", -1) > self._step and time.monotonic() > self._due:
            self._due, self._step = time.monotonic() + _LOG_SECONDS, progress["step"]
            values = "".join(f", {name} {value:.3f}" for name, value in progress.items() if name != "step")
            label, steps = self._one.label, self._one.job.steps
            facts = event("training", model=label, steps=steps, **progress)
            log.info("%s: step %s of %s%s.", label, self._step, steps, values, extra=facts)
            self._note_stage(f"train {label}, step {self._step} of {steps}")
