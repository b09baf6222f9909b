"""Sweeps that serve the training and are not published: the teacher's, and those that validate."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from rolebias._util.stopping import Stop, Stopped
from rolebias.cluster.connection import Cluster
from rolebias.errors import InputError, ModelError
from rolebias.store.folder import OutputFolder
from rolebias.store.published import METRICS_FILE
from rolebias.sweep.answering import answer
from rolebias.sweep.kept import Kept
from rolebias.sweep.plan import Plan
from rolebias.sweep.progress import Progress
from rolebias.sweep.run import analyse
from rolebias.training.pools import ExamplePool
from rolebias_schemas.sweep import Model, Study, Sweep


class SideSweeps:
    """They share the run's store, so a rerun repeats none of their requests."""

    def __init__(self, sweep: Sweep, folder: OutputFolder, cluster: Cluster, stop: Stop) -> None:
        self._sweep, self._folder, self._cluster, self._stop = sweep, folder, cluster, stop
        self.ends_status = True
        """Unless the training keeps the status, and goes on after them."""

    @contextmanager
    def run(
        self,
        models: Sequence[Model],
        pools: Sequence[ExamplePool],
        max_tokens: int | None,
        also: Sequence[Study] = (),
    ) -> Iterator[tuple[pl.DataFrame, pl.LazyFrame]]:
        """Yields the metrics and the trials. Raises `ModelError` if any of the models fails."""
        with tempfile.TemporaryDirectory() as temporary:
            studies = [
                _study(pool, Path(temporary, f"{n}.jsonl"), max_tokens) for n, pool in enumerate(pools)
            ]
            studies += also
            plan = Plan(self._sweep.model_copy(update={"models": models, "studies": studies, "audit": None}))
        plan.folder = self._folder
        try:
            with Progress(
                plan.models, plan.folder, rounds=plan.has_rounds, last=self.ends_status
            ) as progress:
                progress.stage("plan")
                plan.resolve_models(self._cluster)
                plan.find_work(self._cluster)
                answers = answer(plan, self._cluster, self._stop, progress)
                if plan.stopped:
                    raise Stopped
                if failed := next((model for model in plan.models if model.error), None):
                    raise ModelError(f"{failed.label} failed: {failed.error}")
                metrics = pl.DataFrame(analyse(plan, answers, Kept(plan))[METRICS_FILE])
            yield metrics, pl.scan_parquet(sorted(self._folder.staged_trials.iterdir()), glob=False)
        except InputError as error:  # as it is for a sweep of one model
            raise ModelError(str(error)) from error
        finally:
            for path in self._folder.staged_trials.iterdir():
                path.unlink()


def _study(pool: ExamplePool, path: Path, max_tokens: int | None) -> Study:
    assert pool.data.study
    assert pool.setting
    with path.open("w", encoding="utf-8") as file:
        file.writelines(item.model_dump_json() + "\n" for item in pool.members)
    return Study(
        name=pool.data.study,
        items=str(path),
        options=pool.data.options,
        variants=[pool.setting.variant],
        modes=[pool.setting.mode],
        wording=pool.wordings[0] + 1,  # one that is trained on, so that no choice spends the test's
        controls=False,
        max_tokens=max_tokens,
        publish_gpqa=True,  # nothing here is published
    )
