"""The arguments and environment with which vLLM starts, unless the user chose others."""

from typing import Any

from rolebias.engines import VLLM_MEMORY_SHARE, EngineConfig

MOST_IDS = 128  # vLLM's limit on logprob_token_ids: 128 in 0.32, and 256 in 0.35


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
        args |= {"gpu_memory_utilization": VLLM_MEMORY_SHARE}
    else:
        # Short prompts never fill, and so never share, the default block of 128 tokens.
        args |= {"block_size": 32, "enforce_eager": True}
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
    }
    if config.device == "cpu":
        settings |= {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "VLLM_CPU_KVCACHE_SPACE": "2"}
        if config.args.get("enforce_eager", True):
            # Even then the sampler would be compiled, which takes longer than it saves.
            settings["TORCHDYNAMO_DISABLE"] = "1"
        if config.threads:
            settings["OMP_NUM_THREADS"] = str(config.threads)
    return settings
