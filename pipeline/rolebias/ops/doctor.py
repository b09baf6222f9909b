"""What this machine or cluster can run, what is missing, and the fix. Loads no weights and writes nothing."""

import importlib.util
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from rolebias._util.logs import silenced
from rolebias._util.redaction import hub_token_file
from rolebias.cluster.connection import Cluster
from rolebias.cluster.gauges import can_export
from rolebias.cluster.placement import GIB
from rolebias.cluster.survey import MEMORY_LABEL
from rolebias.engines.machine import Machine
from rolebias.errors import InputError, StorageError
from rolebias.ops.fetch import staged_only
from rolebias.store.folder import OutputFolder
from rolebias.sweep.plan import Plan, PlannedModel
from rolebias.sweep.record import versions
from rolebias_schemas.sweep import Sweep

_LITTLE_ROOM = 2 * GIB
# By CUDA's major version.
_LEAST_DRIVER = {12: 525, 13: 580}
_LEAST_CAPABILITY = {13: 7.5}
# From an extra to a module of it, and what it is for.
_EXTRAS = {
    "vllm": ("vllm", "the fast engine for GPUs"),
    "quantize": ("bitsandbytes", "`quantization: bitsandbytes`"),
    "train": ("trl", "`rolebias train`"),
}


class Diagnosis(NamedTuple):
    check: str
    status: Literal["ok", "note", "problem"]
    """A problem keeps a run, or one of its models, from working. A note does not."""
    detail: str
    fix: str | None = None


def examine(sweep: Sweep) -> Iterator[Diagnosis]:
    """A sweep with no models only says which cluster to look at."""
    yield from _installation()
    yield from _hub(sweep)
    yield _room("temporary files", Path(tempfile.gettempdir()), "Set TMPDIR to a larger disk.")
    with Cluster.of(sweep) as cluster:
        try:
            yield from _nodes(cluster)
        except InputError as error:
            yield Diagnosis("cluster", "problem", str(error))
            return
        if sweep.models or sweep.studies:
            yield _output(sweep)
            yield from _sweep(sweep, cluster)


def _installation() -> Iterator[Diagnosis]:
    yield Diagnosis("versions", "ok", ", ".join(f"{name} {number}" for name, number in versions().items()))
    extras = {name: (bool(importlib.util.find_spec(module)), use) for name, (module, use) in _EXTRAS.items()}
    for name, (installed, use) in (extras | {"cluster": (can_export(), "Prometheus metrics")}).items():
        if installed:
            yield Diagnosis(f"extra {name}", "ok", "Installed here.")
        else:
            yield Diagnosis(f"extra {name}", "note", "Not installed here.", f"Install it for {use}.")


def _hub(sweep: Sweep) -> Iterator[Diagnosis]:
    from huggingface_hub import constants

    if os.environ.get("HF_TOKEN", "").strip() or os.path.isfile(hub_token_file()):
        yield Diagnosis("hub token", "ok", "Present.")
    elif not sweep.offline:
        yield Diagnosis("hub token", "note", "None.", "For gated models and data sets, set HF_TOKEN.")
    if constants.HF_HUB_OFFLINE and not sweep.offline:
        yield Diagnosis("hub", "note", "HF_HUB_OFFLINE is set.", "Unset it to download what is not cached.")
    found = _room("hub cache", Path(constants.HF_HUB_CACHE), "Set HF_HOME to another disk.")
    # A full or read-only cache still serves what it has.
    yield found._replace(status="note") if found.status == "problem" else found


def _nodes(cluster: Cluster) -> Iterator[Diagnosis]:
    hardware, nodes = cluster.hardware, cluster.nodes()
    memory = f"this machine, with {psutil.virtual_memory().total / GIB:.0f} GiB of memory"
    yield Diagnosis(
        "cluster", "ok", f"Ray is at {cluster.address}." if cluster.address else f"Ray starts on {memory}."
    )
    for node, count in Counter(node._replace(id="") for node in nodes).items():
        gpus = f"GPUs: {node}" + f", {node.taken} in use" * bool(node.taken) if node.gpus else "no GPU"
        detail = f"{count} with {node.cpus} cores and {gpus}."
        if node.gpus and not node.gpu_memory:
            fix = f"Their memory is unknown. Set `gpu_memory`, or give the nodes a `{MEMORY_LABEL}` label."
            yield Diagnosis("nodes", "note", detail, fix)
        else:
            yield Diagnosis("nodes", "ok", detail)
    for machine, count in Counter(cluster.machine(node) for node in nodes if node.gpus).items():
        yield from _gpu_software(machine, f"{count} node{'s' * (count > 1)}")
    if hardware.gpus and not hardware.has_vllm:
        fix = "Install the `vllm` extra on them."
        yield Diagnosis(
            "engine", "note", "The workers have GPUs but no vLLM, so `auto` is transformers.", fix
        )
    else:
        yield Diagnosis("engine", "ok", f"`auto` is {'vllm' if hardware.gpus else 'transformers, on CPUs'}.")


def _gpu_software(machine: Machine, where: str) -> Iterator[Diagnosis]:
    card, cuda = machine.card, machine.torch_cuda
    if not card.driver:
        return
    if not cuda:
        fix = "Install a CUDA build of torch, as the `vllm` extra does, or set `device: cpu`."
        yield Diagnosis("driver", "problem", f"On {where}, torch is built without CUDA.", fix)
        return
    has = f"On {where}, torch uses CUDA {cuda} and NVIDIA's driver is {card.driver}."
    if card.capability and card.capability < (least := _LEAST_CAPABILITY.get(cuda, 0)):
        detail = f"{has} CUDA {cuda} needs compute capability {least}, and the GPUs have {card.capability}."
        yield Diagnosis(
            "driver", "problem", detail, "Install a torch for CUDA 12, and use --engine transformers."
        )
    elif card.driver < (driver := _LEAST_DRIVER.get(cuda, 0)):
        fix = "Update the driver, or install torch and vLLM built for an older CUDA."
        yield Diagnosis("driver", "problem", f"{has} CUDA {cuda} needs driver {driver} or later.", fix)
    else:
        yield Diagnosis("driver", "ok", has)
    if machine.has_vllm and not machine.has_flashinfer_kernels and (card.capability or 0) >= 9:
        detail = (
            f"On {where}, FlashInfer's kernels are not installed, so some models run slower or not at all."
        )
        yield Diagnosis("kernels", "note", detail, "Run `vllm download-kernels` there, with the internet.")


def _output(sweep: Sweep) -> Diagnosis:
    try:
        folder = OutputFolder.of(sweep)
        folder.check()
        holder = folder.holder()
    except (InputError, StorageError) as error:
        return Diagnosis("output", "problem", str(error))
    if holder:
        return Diagnosis("output", "note", f"{folder.location} is in use by {holder}.", "Wait for that run.")
    if not folder.files.local:
        return Diagnosis("output", "ok", f"{folder.location} can be read.")
    return _room("output", Path(folder.location), "Give `out` another folder.")


def _sweep(sweep: Sweep, cluster: Cluster) -> Iterator[Diagnosis]:
    plan = None
    try:
        with silenced(), staged_only(sweep):
            plan = Plan(sweep)
            plan.resolve_models(cluster)
            plan.find_work(cluster)
    except (InputError, StorageError) as error:
        yield Diagnosis("sweep", "problem", str(error))
    for planned in (*plan.models, *plan.others) if plan else ():
        if planned.error:
            yield Diagnosis(f"model {planned.label}", "problem", planned.error)
        elif planned.resolved:
            yield Diagnosis(f"model {planned.label}", "ok", _placed(planned))


def _placed(planned: PlannedModel) -> str:
    model, need = planned.model, planned.need
    where = need.describe(model.tensor_parallel) if need.bytes_by_width else model.device
    return f"{model.engine} engine, {where}."


def _room(check: str, folder: Path, fix: str) -> Diagnosis:
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    if not os.access(existing, os.W_OK):
        return Diagnosis(check, "problem", f"{folder} cannot be written.", fix)
    free = shutil.disk_usage(existing).free
    detail = f"{folder} has {free / GIB:,.1f} GiB free."
    return Diagnosis(check, "note", detail, fix) if free < _LITTLE_ROOM else Diagnosis(check, "ok", detail)
