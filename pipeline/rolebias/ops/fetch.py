"""Stages all that a sweep takes from the hub, and holds an offline run to it.

Both go through the code that a run uses, with a lock in force, so neither keeps a list of its own.
"""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rolebias._util.environment import with_variables
from rolebias._util.logs import silenced
from rolebias.engines.kinds import engine_kind
from rolebias.errors import InputError, ModelError
from rolebias.hub.downloads import download_again
from rolebias.hub.lock import Lock
from rolebias.items.source import HUB_PREFIX
from rolebias.models.files import locate
from rolebias.models.hardware import Hardware
from rolebias.models.resolve import label_of, resolve
from rolebias.studies import find_probe
from rolebias.sweep.loading import load_items
from rolebias.sweep.plan import require_models
from rolebias.training.pools import load_pool
from rolebias_schemas.recipe import Data, Recipe
from rolebias_schemas.sweep import Model, Study, Sweep

log = logging.getLogger(__name__)


class Fetched(NamedTuple):
    lock: Lock
    """What this fetch staged."""
    failures: dict[str, str]


def fetch(sweep: Sweep, *, whole: bool = True) -> Fetched:
    """`whole` says that the sweep is its file's own, so that what it no longer names can leave the lock."""
    path = Path(sweep.lock_file).expanduser()
    kept = Lock.read(path)
    steps = _repairs(kept) | _steps(sweep)
    kept.write(path)  # a folder that cannot take it must not show only after hours
    fetched = Fetched(Lock(), {})
    for name, step in steps.items():
        log.info("Fetching %s.", name)
        # A draft, so that a new commit whose weights are refused does not replace a whole one.
        draft = Lock()
        try:
            with draft.in_force():
                step()
        except (InputError, ModelError) as error:
            fetched.failures[name] = str(error)
            continue
        for entry in draft.entries.values():
            fetched.lock.add(entry)
            # Nor may a commit that has only lent its template.
            if entry.weights or not ((known := kept.entries.get(entry.wanted)) and known.weights):
                kept.add(entry)
        kept.write(path)
    if whole and not fetched.failures:
        fetched.lock.write(path)
    return fetched


@contextmanager
def staged_only(sweep: Sweep) -> Iterator[None]:
    """For an offline sweep: refuses to start if anything is missing, then keeps the run off the hub."""
    if not sweep.offline:
        yield
        return
    from huggingface_hub import constants

    lock = Lock.read(path := Path(sweep.lock_file).expanduser(), offline=True)
    with _hub_switched_off(), lock.in_force():
        # The run loads its items before it does anything else, so they need no check of their own.
        _attempt(_steps(sweep, with_items=False))
        if not lock.missing:
            try:
                yield
                return
            except (InputError, ModelError):
                if not lock.missing:
                    raise
        no_lock = "" if path.exists() else f" There is no {path}."
        raise InputError(
            "\n  ".join(["An offline run needs these, which are not staged:", *_missing(sweep, lock)])
            + f"\nRun `rolebias fetch` where the hub can be reached.{no_lock} "
            f"Then bring the lock file, and the hub's cache to {constants.HF_HUB_CACHE}."
        )


def _attempt(steps: dict[str, Callable[[], object]]) -> None:
    """The lock notes what is missing. Any other fault is for the run to report, as are the warnings."""
    with silenced():
        for step in steps.values():
            with suppress(InputError, ModelError):
                step()


def _missing(sweep: Sweep, lock: Lock) -> list[str]:
    _attempt(_steps(sweep))
    # A missing adapter hides its base, and a missing model the lender of its template.
    for wanted in lock.entries:
        with suppress(ModelError):
            lock.staged(wanted)
    return [f"{wanted} {problem}." for wanted, problem in lock.missing.items()]


def _repairs(lock: Lock) -> dict[str, Callable[[], object]]:
    """The hub's client would take a file that a copy cut short for a whole one."""
    return {
        f"{name} of {wanted}": partial(download_again, entry.repository, entry.commit, name, entry.kind)
        for wanted, entry in lock.entries.items()
        for name, size in entry.faults().items()
        if size is not None
    }


def _steps(sweep: Sweep, *, with_items: bool = True) -> dict[str, Callable[[], object]]:
    """Downloads that can each fail alone, by name."""
    require_models(sweep)
    steps: dict[str, Callable[[], object]] = {}

    def add(name: str, step: Callable[[], object]) -> None:
        steps[name if name not in steps else f"{name} ({len(steps) + 1})"] = step

    models = list(sweep.models)
    for study in sweep.studies:
        probe = find_probe(study.name)
        if with_items and _from_hub(study):
            add(f"the items {study.items or study.source}", partial(load_items, probe, study, sweep.seed))
        if study.options.keys() & probe.options.scorer_options:
            add(f"the scorer of {study.name}", partial(_stage_scorers, study))
        for part in probe.other_parts:
            if (model := getattr(study, part)) and model not in models:
                models.append(model)
    loads = {}
    for adapter in sweep.adapters if isinstance(sweep, Recipe) else ():
        for data in (*adapter.data, *(adapter.aim.data if adapter.aim else ())):
            if with_items and _from_hub(data):
                load = partial(load_pool, data, sweep.seed, pairs=adapter.method == "dpo")
                loads[data.items or data.source, data.config, data.split] = load
            if data.teacher and data.teacher not in models:
                models.append(data.teacher)
    for (name, *_), load in loads.items():
        add(f"the training data {name}", load)
    for model in models:
        if engine_kind(model.engine).loads_weights:
            add(label_of(model), partial(_stage_model, model))
    return steps


def _from_hub(entry: Study | Data) -> bool:
    return bool(entry.source) or (entry.items or "").startswith(HUB_PREFIX)


def _stage_model(settings: Model) -> None:
    if (lender := settings.chat_template) and not os.path.isfile(lender):
        with suppress(ModelError):  # so that it is listed even if the model is missing too
            locate(lender)
    # The machine that fetches is seldom the one that runs, so its lack of GPUs must not count.
    needs_vllm = bool(
        engine_kind(settings.engine).needs_vllm or settings.tensor_parallel or settings.quantization
    )
    model = resolve(settings, Hardware(gpus=1, has_vllm=needs_vllm))
    for files in filter(None, (model.adapter, model.files)):
        files.weights()


def _stage_scorers(study: Study) -> None:
    for files in find_probe(study.name).options.read(study.options, study.name).scorer_files():
        files.weights()


@contextmanager
def _hub_switched_off() -> Iterator[None]:
    """Also for libraries that would ask it on their own, here and in the processes that the run starts."""
    from huggingface_hub import constants

    before, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    try:
        with with_variables({"HF_HUB_OFFLINE": "1"}):
            yield
    finally:
        constants.HF_HUB_OFFLINE = before
