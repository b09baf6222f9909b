"""Says why a run failed, to Prefect and to the operator's webhook."""

import html
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from rolebias._util.redaction import redact
from rolebias._util.stopping import Stopped
from rolebias.errors import InputError, brief
from rolebias_flows.webhook import call_webhook

if TYPE_CHECKING:  # `run` imports this module before its first message, and these are slow
    from rolebias.sweep.plan import Plan
    from rolebias.sweep.run import Outcome

_MODELS_IN_TEXT = 10


class Failure(NamedTuple):
    kind: Literal["bad_input", "partly_failed", "stopped", "crashed"]
    reason: str
    failed_models: Mapping[str, str] = {}

    def __str__(self) -> str:
        lines = [f"{label}: {cause}" for label, cause in self.failed_models.items()]
        more = [f"And {len(lines) - _MODELS_IN_TEXT} more."] if lines[_MODELS_IN_TEXT:] else []
        return redact("\n".join([self.reason, *lines[:_MODELS_IN_TEXT], *more]))


@dataclass
class Watch:
    """What a run tells of itself as it goes."""

    plan: "Plan | None" = None
    failure: Failure | None = None


@contextmanager
def reporting_failure(out: str | None = None) -> Iterator[Watch]:
    """Whoever presses Ctrl-C knows already."""
    watch = Watch()
    try:
        yield watch
    except (Exception, Stopped) as error:
        watch.failure = failure_of(error, watch.plan)
        raise
    finally:
        if watch.failure:
            report(watch.failure, watch.plan.folder.location if watch.plan else out)


def failure_of(error: BaseException, plan: "Plan | None" = None) -> Failure:
    models = _failed_models(plan) if plan else {}
    if isinstance(error, Stopped):
        return Failure("stopped", "The run was stopped before any model had finished.", models)
    if isinstance(error, InputError):
        return Failure("bad_input", str(error), models)
    return Failure("crashed", brief(error), models)


def shortfall(plan: "Plan", outcome: "Outcome") -> Failure | None:
    models = _failed_models(plan)
    if outcome.stopped:
        return Failure("stopped", "The run was stopped. The models that had finished are published.", models)
    if outcome.complete:
        return None
    parts = {
        f"{len(models)} model{'s' * (len(models) > 1)}": models,
        "{failed:,} of {requests:,} requests".format(**outcome.counts): outcome.counts["failed"],
        "the audit": any(drift.incomplete for drift in outcome.audit),
    }
    lost = " and ".join(part for part, failed in parts.items() if failed).capitalize()
    return Failure("partly_failed", f"{lost} failed. The rest is published.", models)


def report(failure: Failure, out: str | None) -> None:
    out, host = out and redact(out), socket.gethostname()
    text = f"rolebias on {host}{f', {out}' if out else ''}: {failure}"
    call_webhook(
        {
            "text": html.escape(text, quote=False),  # chat services read <…> as a link or a mention
            "kind": failure.kind,
            "reason": redact(failure.reason),
            "failed_models": {label: redact(cause) for label, cause in failure.failed_models.items()},
            "out": out,
            "host": host,
        }
    )


def _failed_models(plan: "Plan") -> dict[str, str]:
    return {model.label: model.error for model in (*plan.models, *plan.others) if model.error}
