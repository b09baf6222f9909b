"""A sweep's last stage: its tables, its record and its report become the folder's latest run."""

from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from rolebias.engines.endpoint.served import UNKNOWN
from rolebias.models.harmless import harmless_settings
from rolebias.report.page import render_report
from rolebias.store.published import METRICS_FILE, MODELS_FILE, Published
from rolebias.store.status import now
from rolebias.sweep.answering import Answers
from rolebias.sweep.kept import Kept
from rolebias.sweep.lacking import left_out
from rolebias.sweep.plan import Plan, PlannedModel
from rolebias.sweep.progress import Progress
from rolebias.sweep.record import experiment_record, model_row, precision_attained, versions
from rolebias_schemas.tables import MODELS

Tables = Mapping[str, pa.Table]
"""By file name."""
Derive = Callable[[Published], Tables]
"""Makes further tables of those that are being published."""


def publish(
    plan: Plan, answers: Answers, kept: Kept, tables: Tables, progress: Progress, derive: Derive | None
) -> None:
    rows = [_model_row(planned, answers) for planned in (*plan.models, *plan.supporting)]
    record = {
        "started": progress.status.started.isoformat(timespec="seconds"),
        "finished": now().isoformat(timespec="seconds"),
        "stopped": plan.stopped,
        "settings": harmless_settings(plan.sweep),
        "experiments": [
            experiment_record(e) | ({"lacks": lacks} if (lacks := left_out(plan, e)) else {})
            for e in plan.experiments
        ],
        "versions": versions(),
        "seconds": progress.seconds,
        "counts": answers.counts,
        "failed_models": plan.errors,
        **({"audit": [drift._asdict() for drift in answers.drifts]} if plan.sweep.audit else {}),
    }
    if plan.sweep.precision:
        record["precision"] = [one._asdict() for one in precision_attained(plan, tables[METRICS_FILE])]
    models = pa.Table.from_pylist(kept.with_models(rows), schema=MODELS)
    tables = {**tables, MODELS_FILE: models, **kept.further_tables(tables[METRICS_FILE])}
    plan.folder.publish(tables, kept.with_record(record), render_report, derive)


def _model_row(planned: PlannedModel, answers: Answers) -> dict[str, Any]:
    name, fingerprints = answers.served.get(planned.label, UNKNOWN)
    served = {"served_model": name, "system_fingerprints": fingerprints or None}
    return model_row(planned, answers.facts.get(planned.label)) | served
