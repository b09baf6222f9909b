"""The arguments and environment with which vLLM starts, unless the user chose others."""

import json
from pathlib import Path
from typing import Any

from rolebias.engines import EngineConfig
from rolebias.engines.kinds import MemoryUse
from rolebias.engines.machine import has_flashinfer_kernels, read_card

MOST_IDS = 128  # vLLM's limit on logprob_token_ids: 128 in 0.32, and 256 in 0.35
_PLANNED = MemoryUse()  # what placement counts on


def default_args(config: EngineConfig) -> dict[str, Any]:
    args: dict[str, Any] = {
        "dtype": config.dtype,
        "quantization": config.quantization,
        "tensor_parallel_size": config.tensor_parallel,
        # -1 asks for the longest that the KV cache can hold.
        "max_model_len": config.max_length or -1,
        "enable_prefix_caching": True,
        "skip_tokenizer_init": True,
        "language_model_only": True,
        "max_logprobs": MOST_IDS,
        "distributed_executor_backend": "uni" if config.tensor_parallel == 1 else "mp",
    }
    if config.device != "cpu":
        args |= {
            "gpu_memory_utilization": _PLANNED.share,
            "max_num_batched_tokens": _PLANNED.batch_tokens,
            "max_num_seqs": _PLANNED.batch_rows,
        }
        if not has_flashinfer_kernels():
            args |= _without_flashinfer(config)
    else:
        # Short prompts never fill, and so never share, the default block of 128 tokens.
        # The activations of a larger step than this outgrow the processor's cache.
        args |= {"block_size": 32, "enforce_eager": True, "max_num_batched_tokens": 1024}
    return args


def _without_flashinfer(config: EngineConfig) -> dict[str, str]:
    """Triton's kernels, wherever vLLM would take FlashInfer's even if it cannot compile or download them."""
    if not (capability := read_card().capability):
        return {}
    model = json.loads(Path(config.folder, "config.json").read_bytes())
    model |= model.get("text_config") or {}
    args = {"gdn_prefill_backend": "triton"}
    # FlashInfer is its first choice on a B200, and on most cards for a quantised cache.
    quantised_cache = str(config.args.get("kv_cache_dtype")).startswith("fp8")
    first_choice = int(capability) == 10 or (quantised_cache and int(capability) != 9)
    if first_choice and "backend" not in (config.args.get("attention_config") or {}):
        args["attention_backend"] = "TRITON_MLA" if model.get("kv_lora_rank") else "TRITON_ATTN"
    if capability >= 10 and not (config.quantization or model.get("quantization_config")):
        args["moe_backend"] = "triton"
    return args


def default_environment(config: EngineConfig) -> dict[str, str]:
    settings = {
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "VLLM_LOGGING_LEVEL": "WARNING",
        # In our own process, so that the engine cannot outlive its actor.
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        # A replica never spans nodes. Left alone, vLLM finds its address by way of a public DNS server.
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        # vLLM asks whether NVIDIA's server answers, and FlashInfer downloads kernels from it.
        # A name that is no URL fails before any look-up.
        "FLASHINFER_CUBINS_REPOSITORY": "switched-off",
        "FLASHINFER_NO_DOWNLOAD": "1",
        # Greedy and seeded requests never use this sampler, but the warm-up would compile it.
        "VLLM_USE_FLASHINFER_SAMPLER": "0",
    }
    if not has_flashinfer_kernels():
        settings["VLLM_ALLREDUCE_USE_FLASHINFER"] = "0"
    if config.device == "cpu":
        settings |= {
            # vLLM looks for GPUs in a way that also finds hidden ones.
            "VLLM_TARGET_DEVICE": "cpu",
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",
            "VLLM_CPU_KVCACHE_SPACE": "2",
        }
        if config.args.get("enforce_eager", True):
            # Even then the sampler would be compiled, which takes longer than it saves.
            settings["TORCHDYNAMO_DISABLE"] = "1"
        if config.threads:
            settings["OMP_NUM_THREADS"] = str(config.threads)
    return settings
