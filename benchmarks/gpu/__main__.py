"""Checks values and measures speed on this machine's first GPU, with random weights and no downloads."""

import argparse
import os
import shutil
import tempfile
import time
from functools import cached_property
from pathlib import Path

from benchmarks.workload import SHAPES, Workload, write_random_weights
from rolebias.engines import EngineConfig

_SECONDS = 570
_8B_GPU_BYTES, _8B_DISK_BYTES = 20e9, 17e9


class _RandomWorkload(Workload):
    @cached_property
    def config(self) -> EngineConfig:
        return EngineConfig(self.name, self.dtype, "cuda" if self.gpus else "cpu", self.threads, 1024)


def main() -> None:
    start = time.monotonic()
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--shape", choices=list(SHAPES), help="default: 8b where it fits, or else 1b")
    parser.add_argument("--items", type=int, help="per batch, up to 85; default: by the GPU's speed")
    parser.add_argument("--cpu", action="store_true", help="try the command without a GPU, on a tiny shape")
    args = parser.parse_args()
    if args.items is not None and args.items < 1:
        parser.error("--items must be at least 1")
    os.environ["HF_HUB_OFFLINE"] = "1"
    if args.cpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""

    import torch
    import transformers

    from benchmarks.gpu.check import GpuCheck

    transformers.logging.disable_progress_bar()
    if args.cpu:
        card, shape, dtype = "CPU", args.shape or "tiny", "float32"
    elif torch.cuda.is_available():
        card, shape = torch.cuda.get_device_name(), args.shape or _largest_shape(torch.cuda.mem_get_info()[0])
        dtype = "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    else:
        raise SystemExit("torch finds no CUDA device. Add --cpu to try the command without one.")

    libraries = f"torch {torch.__version__}, transformers {transformers.__version__}"
    print(
        f"A random {shape} Llama, {dtype}, {card}, {libraries}\n\n| Measure | Figure |\n|---|---|", flush=True
    )
    with tempfile.TemporaryDirectory(prefix="rolebias-gpu-") as folder:
        work = _RandomWorkload(folder, dtype, int(not args.cpu), torch.get_num_threads(), None, 1, 3)
        write_random_weights(shape, Path(folder), work.config.device)
        check = GpuCheck(work, start + _SECONDS, args.items)
        for measure, figure in check.figures():
            print(f"| {measure} | {figure} |", flush=True)
    print(f"\n{'FAILED' if check.failed else 'Nothing failed'} in {time.monotonic() - start:.0f} s.")
    raise SystemExit(int(check.failed))


def _largest_shape(gpu_bytes: int) -> str:
    if gpu_bytes >= _8B_GPU_BYTES and shutil.disk_usage(tempfile.gettempdir()).free >= _8B_DISK_BYTES:
        return "8b"
    print("The 8b shape is skipped: it needs 20 GB free on the GPU, and 17 GB in TMPDIR.")
    return "1b"


if __name__ == "__main__":
    main()
