"""What this machine has for running models on GPUs. Imports neither torch nor vLLM, and opens no GPU."""

import importlib.metadata
import importlib.util
import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_QUERY = [
    "nvidia-smi",
    "--query-gpu=index,uuid,memory.total,compute_cap,driver_version",
    "--format=csv,noheader,nounits",
]


class Card(NamedTuple):
    """The least of a machine's NVIDIA GPUs, in each respect. None is unknown."""

    memory: int | None = None
    capability: float | None = None
    driver: int | None = None

    @property
    def has_bfloat16(self) -> bool:
        return self.capability is None or self.capability >= 8


class Machine(NamedTuple):
    card: Card
    has_vllm: bool
    vllm_needs_gpu: bool
    has_flashinfer_kernels: bool
    torch_cuda: int | None
    """The major version of CUDA that torch was built for."""


def this_machine() -> Machine:
    return Machine(read_card(), has_vllm(), _vllm_needs_gpu(), has_flashinfer_kernels(), _torch_cuda())


def read_card() -> Card:
    try:
        printed = subprocess.run(_QUERY, capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return Card()
    rows = [fields for line in printed.splitlines() if len(fields := line.split(", ")) == 5]
    # nvidia-smi also lists the GPUs that are hidden from CUDA.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    prefixes = tuple(name for name in visible if name.startswith("GPU-"))
    rows = [row for row in rows if row[0] in visible or row[1].startswith(prefixes)] or rows
    mebibytes, driver = _least([row[2] for row in rows]), _least([row[4].split(".")[0] for row in rows])
    return Card(
        int(mebibytes) * 2**20 if mebibytes else None,
        _least([row[3] for row in rows]),
        int(driver) if driver else None,
    )


def may_have_gpu() -> bool:
    return bool(shutil.which("nvidia-smi")) or any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd")))


def has_vllm() -> bool:
    return importlib.util.find_spec("vllm") is not None


def has_flashinfer_kernels() -> bool:
    """Whether they are installed ready to run, as by `vllm download-kernels`."""
    return importlib.util.find_spec("flashinfer_cubin") is not None


def _least(numbers: list[str]) -> float | None:
    with suppress(ValueError):  # there are none, or one is "[N/A]"
        return min(map(float, numbers))
    return None


def _vllm_needs_gpu() -> bool:
    """vLLM itself tells its builds apart by their versions."""
    with suppress(importlib.metadata.PackageNotFoundError):
        return "cpu" not in importlib.metadata.version("vllm")
    return False


def _torch_cuda() -> int | None:
    torch = importlib.util.find_spec("torch")
    if not (torch and torch.origin):
        return None
    built = Path(torch.origin).with_name("version.py").read_text()
    found = re.search(r"""^cuda\b.*= ['"](\d+)""", built, re.MULTILINE)
    return int(found[1]) if found else None
