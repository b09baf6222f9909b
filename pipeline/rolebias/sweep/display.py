"""A run's status for people: redrawn in a terminal, a line now and then in a log, or one screen."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterator

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rolebias._util.logs import can_redraw, event
from rolebias.report.formats import printable
from rolebias.report.terminal import print_table
from rolebias.store.status import ModelStatus, RunStatus, now

log = logging.getLogger(__name__)

LOG_SECONDS = 30.0
_REDRAW_SECONDS = 0.5
_ROWS = 12
_NAMES = 4


class Display:
    def __init__(self) -> None:
        self._live: Live | None = None
        self._redraws, self._shown = can_redraw(), time.monotonic()

    def show(self, run: RunStatus) -> None:
        if time.monotonic() - self._shown < (_REDRAW_SECONDS if self._redraws else LOG_SECONDS):
            return
        self._shown, active = time.monotonic(), [model for model in run.models if model.active]
        if not self._redraws:
            facts = run.model_dump(include={"rate", "seconds_left", "gpus"})
            models = [model.model_dump(include={"model", "state", "done", "total"}) for model in active]
            each = "".join(f" {model.model}: {model.state}, {_count(model)}." for model in active[:_NAMES])
            log.info("%s%s", _summary(run), each, extra=event("progress", **facts, models=models))
            return
        if self._live is None:
            # No thread of its own: whatever wakes up while a model computes stalls it.
            self._live = Live(
                console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False
            )
            self._live.start()
        table = Table.grid(padding=(0, 2))
        for model in active[:_ROWS]:
            name, state, *numbers = (Text(printable(cell), no_wrap=True) for cell in _row(model))
            bar = ProgressBar(model.total, model.done, width=16) if model.total else ""
            table.add_row(name, state, bar, *numbers)
        self._live.update(Group(table, Text(_summary(run))), refresh=True)

    def close(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None


def print_status(run: RunStatus) -> None:
    for line in _heading(run):
        print(printable(line))
    # One screen: of many models, those that are at work.
    listed = run.models if len(run.models) <= _ROWS else [model for model in run.models if model.active]
    if listed:
        print()
        print_table(_summary(run), ["model", "state", "requests", "rate", "left", "GPUs"], map(_row, listed))
    elif run.models:
        print(f"\n{_summary(run)}")
    causes: dict[str, list[str]] = defaultdict(list)
    for model in run.models:
        if model.error:
            causes[model.error].append(model.model)
        for cause, count in model.failures.items():
            causes[f"{cause}."].append(f"{model.model} ({count:,} of its requests)")
    if causes:
        print("Failures")
    for cause, names in causes.items():
        more = f" and {len(names) - _NAMES} more" if names[_NAMES:] else ""
        print(printable(f"  {', '.join(names[:_NAMES])}{more}: {cause}"))


def _heading(run: RunStatus) -> Iterator[str]:
    age = _duration((now() - run.updated).total_seconds())
    took = _duration((run.updated - run.started).total_seconds())
    if run.state == "running":
        yield f"Running ({run.stage}) for {took}, as {run.process}. Updated {age} ago."
    elif run.state == "finished":
        failures = " with failures" * any(model.error or model.failed for model in run.models)
        yield f"Finished{failures} {age} ago, after {took}."
    elif run.state == "stopped":
        yield f"Stopped by {run.cause} {age} ago, after {took}. Run it again to go on."
    elif run.state == "died":
        yield f"Died ({run.stage}): {run.process} was last heard of {age} ago, after {took}."
        yield f"{run.cause} Run it again to go on."
    else:
        yield f"Failed ({run.stage}) {age} ago, after {took}."
        yield from (run.cause or "").splitlines()
    yield (
        f"The published results are those of run {run.published}."
        if run.published
        else "Nothing is published."
    )
    if run.metrics_url:
        yield f"Prometheus metrics: {run.metrics_url}"


def _summary(run: RunStatus) -> str:
    states = Counter(model.state for model in run.models)
    parts = [
        f"{sum(model.done for model in run.models):,} requests done",
        run.rate and _rate(run.rate),
        run.seconds_left and f"about {_duration(run.seconds_left)} left",
        run.gpus and f"{run.gpus} GPU{'s' * (run.gpus > 1)}",
    ]
    models = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    return f"Models: {models}. {', '.join(str(part) for part in parts if part)}."


def _row(model: ModelStatus) -> list[str]:
    return [
        model.model,
        model.state,
        _count(model),
        _rate(model.rate) if model.rate else "",
        _duration(model.seconds_left) if model.seconds_left else "",
        f"{model.gpus} GPU{'s' * (model.gpus > 1)}" if model.gpus else "",
    ]


def _count(model: ModelStatus) -> str:
    if model.total == 0 and not model.error:
        return "all stored"
    return f"{model.done:,}" + (f"/{model.total:,}" if model.total else "")


def _rate(rate: float) -> str:
    return f"{rate:,.0f}/s" if rate >= 10 else f"{rate:.2g}/s"


def _duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 90:
        return f"{max(seconds, 0):.0f} s"
    if minutes < 48 * 60:
        return f"{minutes // 60} h {minutes % 60} min".removeprefix("0 h ")
    return f"{minutes / 1440:.0f} days"
