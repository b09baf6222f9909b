"""New items, made of a finished run's trials."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from rolebias.errors import InputError, suggest
from rolebias.store.folder import OutputFolder
from rolebias.store.published import METRICS_FILE
from rolebias.studies.items import StudyItem
from rolebias.studies.probe import Probe


def exported_items(probe: Probe[Any], run: str, model: str | None, seed: int) -> Iterable[StudyItem]:
    if probe.export is None:
        raise InputError(f"{probe} makes no items. Leave out --from.")
    published = OutputFolder(run).published()
    published.table(METRICS_FILE)  # refuses a later format
    trials = published.trials().filter(study=probe.study, probe=probe.name)
    models = trials.select(pl.col("model").unique().sort()).collect()["model"].to_list()
    if not models:
        raise InputError(f"{run} has no trials of {probe}. Check the study's name.")
    if model is None and models[1:]:
        raise InputError(f"{run} has several models. Choose with -m: {', '.join(models)}.")
    if model is not None and model not in models:
        raise InputError(f"{run} has no model {model!r}. {suggest(model, models)}")
    return probe.export(trials.filter(model=model or models[0]).collect(), seed)
