"""The channels that an experiment leaves out for a model, and why."""

import logging
from collections.abc import Mapping

from rolebias.sweep.experiments import Experiment
from rolebias.sweep.plan import Plan

log = logging.getLogger(__name__)


def left_out(plan: Plan, experiment: Experiment) -> dict[str, Mapping[str, str]]:
    """By the model's label, and then by channel."""
    models = (planned.model for planned in plan.models if planned.resolved and not planned.error)
    return {m.label: own for m in models if (own := experiment.probe.lacking(experiment.setting_for(m)))}


def log_left_out(plan: Plan) -> None:
    told: dict[tuple[str, str, str], list[str]] = {}
    for experiment in plan.experiments:
        for label, lacks in left_out(plan, experiment).items():
            for channel, reason in lacks.items():
                told.setdefault((label, channel, reason), []).append(str(experiment))
    for (label, channel, reason), experiments in told.items():
        log.info("%s has no %s channel in %s, since %s.", label, channel, " or ".join(experiments), reason)
