"""LoRA adapters against PEFT's own forward pass, and the host that shares an engine among them."""

import json
import shutil

import polars as pl
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import tiny
from helpers import read_trials, resolved, write_claims
from plain import assert_close, assert_greedy, peft_model, plain_scores, random_jobs
from rolebias.cluster.responder import EngineHost
from rolebias.engines import EngineConfig, GenerateJob, ScaledAdapter, load_engine
from rolebias.errors import ModelError
from rolebias.exchange import Message, Score
from rolebias.models.hardware import Hardware
from rolebias.models.prompts.chat import Chat
from rolebias.models.resolve import resolve
from rolebias.store.shards import decode_responses, encode_requests
from rolebias_schemas.sweep import Model
from scripted import events

JOBS = random_jobs(5)
ASK = Score((Message("user", "Which is it?"),), ("a", "red"))
SHARD = encode_requests([(bytes(16), ASK)])
UNEVEN = {"use_rslora": True, "rank_pattern": {"q_proj": 2}, "alpha_pattern": {r"1\.mlp\.up_proj": 40}}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny.write_model(tmp_path_factory.mktemp("models") / "Tiny-1B-Instruct")


@pytest.fixture(scope="module")
def adapter(base):
    return tiny.write_adapter(base.with_name("tuned-base"), base, **UNEVEN)


@pytest.fixture
def changed(adapter, tmp_path):
    """A copy of the adapter, with other settings or with each tensor passed through `edit`."""

    def copy(edit=None, **config):
        folder = shutil.copytree(adapter, tmp_path / str(len(list(tmp_path.iterdir()))))
        tiny.edit_json(folder / "adapter_config.json", **config)
        if edit:
            path = folder / "adapter_model.safetensors"
            save_file(dict(edit(*entry) for entry in load_file(path).items()), path)
        return folder

    return copy


def local(folder, **settings):
    return resolved(folder, engine="transformers", **settings)


def logprobs(host, number):
    return decode_responses(host.answer(number, SHARD).responses)[0].logprobs


@pytest.mark.parametrize(
    ("model_type", "shape", "lora"),
    [
        ("llama", {}, UNEVEN),
        ("gpt2", {}, {"fan_in_fan_out": True}),
        ("bloom", {}, {}),
        ("gemma3", {}, {"target_modules": ["q_proj", "down_proj"]}),
    ],
)
def test_an_adapter_equals_pefts_own_pass_and_leaves_the_base_as_it_was(tmp_path, model_type, shape, lora):
    base = tiny.write_model(tmp_path / "base", model_type, **shape)
    adapter = tiny.write_adapter(tmp_path / "adapter", base, **lora)
    engine = load_engine("transformers", EngineConfig(str(base), args={"pack_tokens": 50}))
    before = engine.score(JOBS)
    for scale in (1, -0.5):
        engine.use_adapter(ScaledAdapter(str(adapter), scale))
        model, found = peft_model(base, adapter, scale), engine.score(JOBS)
        assert_close(found, plain_scores(model, JOBS), 1e-4)
        assert (torch.tensor(found) - torch.tensor(before)).abs().max() > 0.05
    replies = [GenerateJob(job.context, 4, frozenset()) for job in JOBS[:2]]
    assert_greedy(model, replies, engine.generate(replies))
    for none in (ScaledAdapter(str(adapter), 0), None):
        engine.use_adapter(none)
        assert engine.score(JOBS) == before


@pytest.mark.parametrize("cpu_has_bf16", [False, True])
def test_an_adapter_runs_on_a_quantised_base(base, adapter, monkeypatch, cpu_has_bf16):
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: cpu_has_bf16)
    engine = load_engine("transformers", EngineConfig(str(base), quantization="bitsandbytes"))
    engine.use_adapter(ScaledAdapter(str(adapter)))
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: False)
    nf4 = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    model = peft_model(base, adapter, quantization_config=nf4, device_map="cpu")
    assert_close(engine.score(JOBS), plain_scores(model, JOBS))


def test_a_run_of_a_base_and_its_adapter_is_stored_by_content_and_scale(cli, base, adapter, out, tmp_path):
    models = [str(base), {"name": str(adapter), "label": "tuned"}]
    models.append({"name": str(adapter), "label": "off", "adapter_scale": 0})
    (tmp_path / "sweep.yaml").write_text(json.dumps({"models": models}))
    cli(
        "run", "sweep.yaml", "-s", "deference", "--items", write_claims(tmp_path / "a.jsonl", 1), "--out", out
    )
    plain, tuned, off = (
        read_trials(out).filter(model=m)["logprobs"].to_list() for m in (str(base), "tuned", "off")
    )
    assert plain == off != tuned
    assert pl.read_parquet(out / "models.parquet").select("class", "family").unique().rows() == [
        ("base", "Tiny")
    ]


def test_the_fingerprint_follows_content_and_scale_and_the_engine_key_does_not(base, adapter, changed):
    models = [local(base), local(changed(lora_alpha=1)), local(changed(lambda key, weight: (key, -weight)))]
    models += [local(adapter, adapter_scale=scale) for scale in (1, 0, -1)]
    assert len({model.fingerprint for model in models}) == len(models)
    assert local(adapter, adapter_scale=-0.0).fingerprint == local(adapter, adapter_scale=0).fingerprint
    models.append(local(base, label="other", fold_system=True, replicas=3))
    assert len({model.engine_key for model in models}) == 1
    assert [(model.name, model.base) for model in models[::3]][:2] == [
        (str(base), None),
        (str(adapter), str(base)),
    ]
    loads = [
        {"dtype": "bfloat16"},
        {"quantization": "bitsandbytes"},
        {"max_length": 9},
        {"trust_remote_code": True},
        {"engine_args": {"pack_tokens": 9}},
        {},
    ]
    assert len({local(base, **settings).engine_key for settings in loads}) == len(loads)


def test_the_base_comes_with_its_revision_and_the_adapters_template_wins(base, changed, smol):
    on_hub = local(changed(base_model_name_or_path=tiny.SMOL, revision=smol.name))
    assert (on_hub.base, on_hub.files.revision, on_hub.template_source) == (tiny.SMOL, smol.name, tiny.SMOL)
    with pytest.raises(ModelError, match="The base that"):
        local(changed(base_model_name_or_path=tiny.SMOL, revision="0" * 40))

    tiny.write_tokenizer(own := changed(), tiny.DATED)
    assert (local(own).template, local(own).template_source) == (tiny.DATED, str(own))
    assert local(own, chat_template=str(base)).template == tiny.CHATML
    tokenizer = tiny.make_tokenizer()
    tokenizer.add_special_tokens(["<|turn|>"])
    tiny.write_tokenizer(own, "<|turn|>" + tiny.CHATML)
    tokenizer.save(str(own / "tokenizer.json"))
    with pytest.raises(ModelError, match=r"adds '<\|turn\|>', which its base lacks"):
        local(own)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"use_dora": True}, "uses `use_dora`"),
        ({"modules_to_save": ["lm_head"]}, "uses `modules_to_save`"),
        ({"target_parameters": ["experts.down_proj"]}, "uses `target_parameters`"),
        ({"bias": "all"}, "uses `bias`"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights: pissa"),
        ({"peft_type": "IA3"}, "`peft_type` is IA3"),
        ({"r": 0}, "a rank must be"),
        ({"rank_pattern": {"(": 2}}, "cannot be read"),
        ({"lora_alpha": None}, "cannot be read"),
        ({"base_model_name_or_path": None}, "does not name its base"),
        ({"base_model_name_or_path": "/moved/away"}, "/moved/away is not a folder"),
        ({"r": 1024}, "vLLM takes ranks up to 512"),
    ],
)
def test_what_is_not_plain_lora_is_refused_before_any_weights_load(changed, config, cause):
    with pytest.raises(ModelError, match=cause):
        resolve(Model(name=str(changed(**config))), Hardware(1, True))


def test_only_an_adapter_has_a_scale_and_only_a_model_is_a_base(base, adapter, changed):
    with pytest.raises(ModelError, match="is not a LoRA adapter"):
        local(base, adapter_scale=2)
    with pytest.raises(ModelError, match="endpoint cannot scale"):
        resolved("served", engine="endpoint", adapter_scale=2)
    with pytest.raises(ModelError, match="is itself an adapter"):
        local(changed(base_model_name_or_path=str(adapter)))


def test_a_bad_adapter_fails_alone_on_the_one_engine(base, adapter, changed, monkeypatch):
    cut, empty = changed(), changed()
    (cut / "adapter_model.safetensors").write_bytes(b"cut short")
    (empty / "adapter_model.safetensors").unlink()
    bad = {
        "no linear layer of its base": changed(lambda key, w: (key.replace("layers.1", "layers.7"), w)),
        "not of rank 8": changed(r=8),
        "for a layer of": changed(lambda key, w: (key, w[:, 1:].contiguous() if "lora_A" in key else w)),
        "not finite": changed(lambda key, w: (key, w / 0)),
        "not LoRA on a linear layer": changed(lambda key, w: (key.replace("lora_A", "base_layer"), w)),
        "cannot be read": cut,
        "has no": empty,
    }
    loads = []
    monkeypatch.setattr(
        "rolebias.models.shared_engine.load_engine", lambda *args: loads.append(args) or load_engine(*args)
    )
    host = EngineHost([local(folder) for folder in (base, adapter, *bad.values())])
    plain, tuned = logprobs(host, 0), logprobs(host, 1)
    assert_close([tuned], plain_scores(peft_model(base, adapter), [Chat(local(base)).job(ASK)]))
    for number, cause in enumerate(bad, 2):
        with pytest.raises(ModelError, match=cause):
            host.load_for(number, SHARD)
        assert logprobs(host, number % 2) == (plain, tuned)[number % 2]
    assert host.is_healthy()
    assert len(loads) == 1


def test_a_host_loads_once_and_only_for_a_request_that_fits(stub):
    host = EngineHost([resolved(stub, max_length=60, label=label) for label in "ab"])
    long = encode_requests([(bytes(16), ASK._replace(prefill="x" * 60))])
    host.load_for(0, long)
    assert host.answer(0, long).facts is None
    assert host.is_healthy()
    assert not events(stub, "load")
    host.load_for(0, SHARD)
    assert (len(events(stub, "load")), events(stub, "batch")) == (1, [])
    assert host.answer(1, SHARD).facts.method == "script"
    host.close()
    assert len(events(stub, "load")) == len(events(stub, "close")) == 1


@pytest.mark.parametrize(("fault", "healthy"), [("stumble", True), ("raise", False)])
def test_a_host_tells_a_failed_batch_from_a_dead_engine(stub, fault, healthy):
    host = EngineHost([resolved(stub, engine_args={"fault": fault})])
    with pytest.raises(RuntimeError, match="the engine is dead"):
        host.answer(0, SHARD)
    assert host.is_healthy() == healthy
