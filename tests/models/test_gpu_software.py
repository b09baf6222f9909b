"""What follows from a machine's GPUs, driver and libraries. A script stands in for nvidia-smi."""

import json
import os
import sys

import pytest

import tiny
from rolebias.cluster.placement import GIB, Node
from rolebias.engines import EngineConfig
from rolebias.engines.machine import Card, read_card, this_machine
from rolebias.engines.vllm.defaults import default_args, default_environment
from rolebias.errors import ModelError
from rolebias.models.hardware import Hardware
from rolebias.models.resolve import resolve
from rolebias_schemas.sweep import Model

H100 = Hardware(1, has_vllm=True, vllm_needs_gpu=True)
T4 = H100._replace(has_bfloat16=False)


@pytest.fixture
def cards(tmp_path, monkeypatch):
    """Each card is its memory in MiB, its compute capability and its driver."""

    def install(*cards):
        rows = "\n".join(f"{number}, GPU-{number}abc, {card}" for number, card in enumerate(cards))
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{rows}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return install


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Puts a package before any real one of its name."""

    def install(name, version="1", **files):
        site = tmp_path / "site"
        for folder in (name, f"{name}-{version}.dist-info"):
            (site / folder).mkdir(parents=True)
        (site / f"{name}-{version}.dist-info" / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        for module, code in ({"__init__": ""} | files).items():
            (site / name / f"{module}.py").write_text(code)
        monkeypatch.delitem(sys.modules, name, raising=False)
        monkeypatch.syspath_prepend(site)

    return install


def torch_for(installed, cuda, tmp_path):
    installed("torch")
    (tmp_path / "site" / "torch" / "version.py").write_text(f"cuda: Optional[str] = {cuda!r}\nhip = '7.0'\n")


@pytest.mark.parametrize(
    ("visible", "card"),
    [
        (None, Card(4 * GIB, 7.5, 580)),
        ("1", Card(80 * GIB, 9.0, 580)),
        ("GPU-1a", Card(80 * GIB, 9.0, 580)),
        ("2", Card(None, 12.1, 580)),
        ("1,0", Card(4 * GIB, 7.5, 580)),
    ],
)
def test_only_visible_cards_count(cards, monkeypatch, visible, card):
    cards("4096, 7.5, 580.65.06", "81920, 9.0, 580.65.06", *["[N/A], 12.1, 580.65.06"] * (visible == "2"))
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert read_card() == card


@pytest.mark.parametrize(
    ("hardware", "config", "dtype"),
    [
        (H100, {"dtype": "float32"}, "bfloat16"),
        (H100, {"torch_dtype": "float16"}, "float16"),
        (H100, {"dtype": "float16", "model_type": "gemma2"}, "bfloat16"),
        (T4, {"dtype": "bfloat16"}, "float16"),
        (T4, {"dtype": "float32"}, "float16"),
        (T4, {}, "float16"),
        (T4, {"model_type": "gemma3", "text_config": {"model_type": "gemma3_text"}}, "float32"),
        (Hardware(1), {"dtype": "float32"}, "float32"),
    ],
)
def test_auto_takes_the_dtype_that_vllm_would(tmp_path, hardware, config, dtype):
    assert resolve(Model(name=str(tiny.write_stub(tmp_path, **config))), hardware).dtype == dtype


@pytest.mark.parametrize(
    ("hardware", "settings", "cause"),
    [
        (T4, {"dtype": "bfloat16"}, "no bfloat16 on GPUs below .* which is float32"),
        (H100, {"dtype": "float16"}, "no float16 for this architecture"),
        (H100, {"engine": "vllm", "device": "cpu"}, "runs only on GPUs, and `device` is cpu"),
        (H100._replace(gpus=0), {"engine": "vllm"}, "runs only on GPUs, and they have none"),
        (H100, {"engine": "vllm", "quantization": "bitsandbytes"}, "vLLM has no bitsandbytes"),
        (H100, {"tensor_parallel": 2, "quantization": "bitsandbytes"}, "vLLM has no bitsandbytes"),
    ],
)
def test_what_vllm_cannot_run_is_refused_before_it_loads(tmp_path, hardware, settings, cause):
    with pytest.raises(ModelError, match=cause):
        resolve(Model(name=str(tiny.write_stub(tmp_path, model_type="gemma2")), **settings), hardware)


@pytest.mark.parametrize(
    ("quantization", "stored_as", "engine"),
    [
        ("bitsandbytes", None, "transformers"),
        (None, {"quant_method": "bitsandbytes"}, "transformers"),
        (None, {"load_in_8bit": True}, "transformers"),
        (None, {"quant_method": "awq"}, "vllm"),
    ],
)
def test_auto_gives_bitsandbytes_to_transformers(tmp_path, quantization, stored_as, engine):
    folder = tiny.write_stub(tmp_path, quantization_config=stored_as)
    assert resolve(Model(name=str(folder), quantization=quantization), H100).engine == engine


@pytest.mark.parametrize(("version", "needs_gpu"), [("0.35.0", True), ("0.35.0+cpu", False)])
def test_only_a_cpu_build_of_vllm_runs_without_a_gpu(installed, version, needs_gpu):
    installed("vllm", version)
    assert this_machine().vllm_needs_gpu == needs_gpu


@pytest.mark.parametrize(
    ("capability", "config", "args", "attention", "experts"),
    [
        (9.0, {}, {}, None, None),
        (9.0, {}, {"kv_cache_dtype": "fp8"}, None, None),
        (8.0, {}, {"kv_cache_dtype": "fp8"}, "TRITON_ATTN", None),
        (10.0, {}, {}, "TRITON_ATTN", "triton"),
        (10.3, {"kv_lora_rank": 512, "quantization_config": {"quant_method": "fp8"}}, {}, "TRITON_MLA", None),
        (10.0, {}, {"attention_config": {"backend": "FLASH_ATTN"}}, None, "triton"),
    ],
)
def test_vllm_needs_no_compiler_for_flashinfer(
    cards, installed, tmp_path, capability, config, args, attention, experts
):
    cards(f"81920, {capability}, 580.1")
    engine = EngineConfig(str(tiny.write_stub(tmp_path / "model", **config)), device="cuda", args=args)
    names = ("attention_backend", "moe_backend", "gdn_prefill_backend")
    assert [default_args(engine).get(name) for name in names] == [attention, experts, "triton"]
    assert default_environment(engine)["VLLM_ALLREDUCE_USE_FLASHINFER"] == "0"
    installed("flashinfer_cubin")
    assert not default_args(engine).keys() & names
    assert "VLLM_ALLREDUCE_USE_FLASHINFER" not in default_environment(engine)


@pytest.mark.vllm
def test_vllm_does_not_ask_for_nvidias_server(monkeypatch):
    from vllm.utils import flashinfer

    sent = []
    name = "FLASHINFER_CUBINS_REPOSITORY"
    monkeypatch.setattr("requests.Session.send", lambda _, request, **__: sent.append(request.url))
    monkeypatch.setattr(flashinfer, name, default_environment(EngineConfig("a", device="cuda"))[name])
    assert (flashinfer.has_nvidia_artifactory.__wrapped__(), sent) == (False, [])


@pytest.mark.parametrize(
    ("cuda", "card", "status", "said"),
    [
        ("13.0", "9.0, 570.133.20", "problem", "CUDA 13 needs driver 580 or later"),
        ("13.0", "9.0, 580.65.06", "ok", "driver is 580"),
        ("12.8", "9.0, 570.133.20", "ok", "CUDA 12"),
        ("13.0", "7.0, 580.65.06", "problem", "needs compute capability 7.5"),
        (None, "9.0, 580.65.06", "problem", "built without CUDA"),
    ],
)
def test_doctor_checks_the_driver_against_torch(
    cli, inline, cards, installed, tmp_path, cuda, card, status, said
):
    inline.nodes = [Node("a", 4, 1, 80 * GIB)]
    cards(f"81920, {card}")
    torch_for(installed, cuda, tmp_path)
    checks = json.loads(cli("doctor", "--json", status=2 * (status == "problem")).stdout)["checks"]
    (driver,) = (check for check in checks if check["check"] == "driver")
    assert driver["status"] == status
    assert said in driver["detail"]
