"""What a run tells other processes about itself, through its output folder."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, ValidationError

from rolebias._util.stopping import Stopped
from rolebias.errors import InputError, ModelError, StorageError, brief
from rolebias.store.folder import OutputFolder
from rolebias.store.published import MODELS_FILE, RUN_FILE, Published
from rolebias_schemas.sweep import Sweep

_VERSION = 1

ModelState = Literal["waiting", "loading", "running", "finished", "failed", "stopped"]


def now() -> datetime:
    return datetime.now(UTC)


class ModelStatus(BaseModel):
    model: str
    state: ModelState = "waiting"
    done: int = 0
    """Requests that this run has computed, or that have failed."""
    total: int | None = None
    """Those that the store lacked. None where they depend on replies."""
    failed: int = 0
    tokens: int = 0
    rate: float | None = None
    seconds_left: float | None = None
    replicas: int = 0
    gpus: int = 0
    queued_shards: int = 0
    replaced_actors: int = 0
    error: str | None = None
    failures: dict[str, int] = {}
    """The commonest causes of failed requests."""

    @property
    def active(self) -> bool:
        return self.state in ("loading", "running")

    @property
    def ended(self) -> bool:
        return self.state in ("finished", "failed", "stopped")

    @property
    def left(self) -> int | None:
        return 0 if self.ended else None if self.total is None else self.total - self.done

    def end(self, state: ModelState) -> None:
        self.state, self.seconds_left = state, None
        self.replicas = self.gpus = self.queued_shards = 0


class RunStatus(BaseModel):
    format_version: int = _VERSION
    state: Literal["running", "finished", "stopped", "failed", "died"] = "running"
    stage: str = "plan"
    cause: str | None = None
    """Why it has not finished."""
    process: str | None = None
    started: datetime
    updated: datetime
    rate: float | None = None
    seconds_left: float | None = None
    gpus: int = 0
    metrics_url: str | None = None
    published: str | None = None
    """The id of the run whose results the folder holds. Added on reading."""
    models: list[ModelStatus] = []

    def end(self, state: Literal["finished", "stopped", "failed", "died"], cause: str | None = None) -> None:
        self.state, self.cause = state, cause
        self.rate = self.seconds_left = self.metrics_url = None
        self.gpus = 0
        for model in self.models:
            model.end(model.state if model.ended else "stopped")

    def end_by(self, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt | Stopped):
            self.end("stopped", self.cause or ("SIGTERM" if isinstance(error, Stopped) else "Ctrl-C"))
        else:
            ours = isinstance(error, InputError | ModelError | StorageError)
            self.end("failed", str(error) if ours else brief(error))

    def write(self, folder: OutputFolder) -> None:
        self.updated = now()
        with suppress(StorageError):  # the run meets it again where it matters
            folder.write_status(self.model_dump(mode="json"))


def read_status(folder: OutputFolder) -> RunStatus:
    status = _read(folder)
    # Once more, since it may have ended in good order between the two looks.
    if status.state == "running" and folder.holder() != status.process:
        status, seen = _read(folder), status
        if status == seen:
            status.end("died", "It was killed, or lost its machine or its output folder.")
    with suppress(InputError):
        status.published = folder.published().run_id or None
    return status


@contextmanager
def noting_early_failure(sweep: Sweep) -> Iterator[None]:
    """Or `status` would show last night's success for a run that never got as far as the lease.

    It makes no folder, and leaves the status of a run that holds the lease alone.
    """
    started = now()
    try:
        yield
    except StorageError:
        raise  # the status would fail in the same way
    except (Exception, Stopped) as error:
        with suppress(InputError, StorageError):
            folder = OutputFolder.of(sweep)
            if folder.has_store() and _read(folder).updated < started and not folder.holder():
                status = RunStatus(started=started, updated=started)
                status.end_by(error)
                status.write(folder)
        raise


def _read(folder: OutputFolder) -> RunStatus:
    if (content := folder.read_status()) is None:
        if folder.holds_run():
            return _as_published(folder.published())
        raise InputError(f"No run has started in {folder.location}. Give the --out folder of a run.")
    if content.get("format_version") == _VERSION:
        with suppress(ValidationError):
            return RunStatus.model_validate(content)
    raise InputError(f"The status in {folder.location} is damaged, or from a later rolebias. Upgrade it.")


def _as_published(run: Published) -> RunStatus:
    """For a copy without its store."""
    record, rows = run.record(), run.table(MODELS_FILE).to_pylist() if run.has(MODELS_FILE) else []
    models = [
        {
            "model": m["model"],
            "state": "finished" if m["status"] == "ok" else m["status"],
            "error": m["error"],
        }
        for m in rows
    ]
    state = "stopped" if record.get("stopped") else "finished"
    times = {"started": record.get("started"), "updated": record.get("finished")}
    try:
        return RunStatus.model_validate({"state": state, "stage": "publish", "models": models, **times})
    except ValidationError as error:
        raise InputError(f"The folder has no status, and its {RUN_FILE} is damaged. Copy it anew.") from error
