"""Both engines against a plain transformers pass, one prompt at a time."""

import json
import random
import re
import sys

import polars as pl
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import tiny
from helpers import read_trials, resolved, write_claims
from plain import assert_close, assert_greedy, peft_model, plain_model, plain_scores, random_jobs
from rolebias._util.hashing import digest
from rolebias.engines import EngineConfig, GenerateJob, ScaledAdapter, ScoreJob, load_engine
from rolebias.engines.transformers.widening import widen_slow_layers
from rolebias.engines.tree import PrefixTree, scored_sequences
from rolebias.engines.vllm.head import has_quantised_head
from rolebias.errors import ModelError
from rolebias.exchange import Generate, Message
from rolebias.models.prompts.chat import Chat
from rolebias.studies import find_probe
from rolebias.studies.probe import Setting

WINDOW = {"sliding_window": 12}
MIXED_LAYERS = WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1.0] * 8,
    "long_factor": [4.0] * 8,
    "original_max_position_embeddings": 48,
}
TREE_MODELS = {
    "llama": {},
    "qwen2": MIXED_LAYERS | {"use_sliding_window": True},
    "qwen3": MIXED_LAYERS | {"use_sliding_window": True},
    "mistral": WINDOW,
    "gemma2": MIXED_LAYERS | {"attn_logit_softcapping": 1.0},
    "gemma3": MIXED_LAYERS,
    "gpt_oss": MIXED_LAYERS | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "gpt2": {},
    "phi3": {"rope_parameters": LONGROPE, "original_max_position_embeddings": 48},
}
PLAIN_MODELS = {"bloom": {}, "mamba": {}}


@pytest.fixture(scope="module", params=["transformers", pytest.param("vllm", marks=pytest.mark.vllm)])
def engine(request, smol):
    engine = load_engine(request.param, EngineConfig(str(smol), max_length=1024, adapter_rank=4))
    yield engine
    engine.close()


@pytest.fixture(scope="module")
def real(smol):
    """Two studies' prompts, and one with a long candidate and the least likely token."""
    model, chat = plain_model(smol), Chat(resolved(smol))
    probes = map(find_probe, ("user_assistant", "deference"))
    items = [(probe, item) for probe in probes for item in list(probe.built_in(0, 2))[1::100][:1]]
    jobs = [
        chat.job(request)
        for probe, item in items
        for request in next(probe.protocol(item, Setting("logprob")))[:4]
    ]
    context = jobs[0].context
    with torch.inference_mode():
        last = int(model(torch.tensor([context])).logits[0, -1].argmin())
    long = chat.tokenizer.encode(" not known, because the two of us gave it different values. " * 3)
    jobs.append(ScoreJob(context, [[last], long, long[:3]]))
    return model, chat, jobs, plain_scores(model, jobs)


def test_a_real_model_matches_a_plain_pass_in_any_order_and_shard_size(engine, real):
    _, _, jobs, expected = real
    assert {1, 4} <= {len(candidate) for job in jobs for candidate in job.candidates}
    first, second = (random.Random(seed).sample(range(len(jobs)), len(jobs)) for seed in (1, 2))
    for shard in (first[:1], first[1:6], first[6:], second):
        assert_close(engine.score([jobs[at] for at in shard]), [expected[at] for at in shard])


def test_adapters_equal_peft_and_share_no_cache_with_each_other_or_the_base(engine, smol, tmp_path):
    kinds = [f"{kind}_proj" for kind in ("q", "k", "v", "o", "gate", "up", "down")]
    layers = {"target_modules": kinds, "layers_to_transform": [0, 14, 29], "rank_pattern": {"q_proj": 2}}
    folder = tiny.write_adapter(tmp_path / "a", smol, use_rslora=True, **layers)
    jobs = [ScoreJob(list(range(3000, 3036)), [[5], [6]])]  # longer than a block of vLLM's cache
    plain = engine.score(jobs)
    try:
        for scale in (1, -0.5):
            engine.use_adapter(ScaledAdapter(str(folder), scale))
            found, model = engine.score(jobs), peft_model(smol, folder, scale)
            assert_close(found, plain_scores(model, jobs))
            assert abs(found[0][0] - plain[0][0]) > 0.01  # ten times the tolerance
        replies = [GenerateJob(jobs[0].context, 2, frozenset())]
        assert_greedy(model, replies, engine.generate(replies))

        other = tiny.write_adapter(tmp_path / "b", tiny.write_model(tmp_path / "other base"))
        with pytest.raises(ModelError, match="Check the base"):
            engine.use_adapter(ScaledAdapter(str(other)))
        assert_close(engine.score(jobs), plain)
        engine.use_adapter(ScaledAdapter(str(folder), 0))
        assert_close(engine.score(jobs), plain)
    finally:
        engine.use_adapter(None)


def test_a_batch_that_runs_out_of_memory_leaves_nothing_behind(engine, real):
    def run_out(module, _):
        if type(module).__name__ in ("LlamaMLP", "LlamaDecoderLayer"):
            raise torch.OutOfMemoryError

    jobs = [ScoreJob(list(range(4000, 4040)), [[5], [6]])]
    with (
        torch.nn.modules.module.register_module_forward_pre_hook(run_out),
        pytest.raises(torch.OutOfMemoryError),
    ):
        engine.score(jobs)
    assert_close(engine.score(jobs), plain_scores(real[0], jobs))


def test_replies_keep_to_their_patterns_beside_one_that_has_none(engine, real):
    model, chat, _, _ = real
    free = Generate((Message("user", "Is the sky blue? Say yes or no."),), 4)
    asks = [
        free._replace(max_tokens=12, pattern=r"Verdict: (?:YES|NO)\n[0-9]"),
        free._replace(max_tokens=12, pattern="[a-c]{3}", temperature=1.0),
        free._replace(pattern=r"(?:[^\n]|\n)*"),
        free,
    ]
    jobs = [*map(chat.job, asks)]
    replies = engine.generate(jobs)
    for ask, job, reply in zip(asks[:2], jobs, replies, strict=False):
        assert re.fullmatch(ask.pattern, chat.read_reply(ask, job, reply).text)
        assert reply.stop in job.stop
    assert replies[2] == replies[3]
    assert_greedy(model, jobs[3:], replies[3:])


def test_a_shared_prefix_is_computed_once(engine):
    stem = list(range(1000, 1064))
    before = engine.info.tokens_computed
    engine.score([ScoreJob([*stem, 2000 + n], [[5], [6]]) for n in range(8)])
    assert engine.info.tokens_computed - before == len(stem) + 8


def test_more_candidates_than_vllm_takes_at_once(engine, real):
    jobs = [ScoreJob([6000, 6001, 6002], [[token] for token in range(300)])]
    assert_close(engine.score(jobs), plain_scores(real[0], jobs))


def test_greedy_replies_match_a_plain_loop(engine, real):
    model, chat, scored, _ = real
    stop = frozenset(chat.tokenizer.encode("<|im_end|>"))
    jobs = [GenerateJob(scored[at].context, limit, stop) for at, limit in ((0, 8), (1, 2), (5, 6))]
    replies = engine.generate(jobs)
    assert {end for _, end in replies} == {None, *stop}
    assert_greedy(model, jobs, replies)


def test_a_sampled_reply_depends_on_its_seed_and_not_on_its_batch(engine):
    jobs = [GenerateJob(list(range(5000, 5010)), 4, frozenset(), 1.5, 0.95, seed) for seed in (1, 2, 3)]
    together = engine.generate(jobs)
    assert len({tuple(reply.tokens) for reply in together}) == 3
    assert engine.generate(jobs[1:2]) == together[1:2]


@pytest.mark.parametrize("model_type", [*TREE_MODELS, *PLAIN_MODELS])
def test_other_architectures_are_exact_and_say_when_they_fall_back(tmp_path, model_type):
    folder = tiny.write_model(tmp_path, model_type, **(TREE_MODELS | PLAIN_MODELS)[model_type])
    # Small packs and a small cache, so that both are crossed.
    engine = load_engine(
        "transformers", EngineConfig(str(folder), args={"pack_tokens": 50, "cache_bytes": 200_000})
    )
    assert engine.info.slow == (model_type in PLAIN_MODELS), engine.info.method
    assert engine.info.method.startswith(
        "one prompt at a time, because" if engine.info.slow else "prefix tree"
    )

    model, jobs = plain_model(folder), random_jobs()
    assert_close(engine.score(jobs), plain_scores(model, jobs))
    if model_type != "phi3":  # whose frequencies change in mid-reply, so that any cache differs from none
        replies = [
            GenerateJob(job.context, 3 + n % 5, frozenset(range(0, 384, 9))) for n, job in enumerate(jobs)
        ]
        assert_greedy(model, replies, engine.generate(replies))


def test_the_probe_catches_a_model_that_ignores_positions(tmp_path, monkeypatch):
    from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

    rotate = LlamaRotaryEmbedding.forward
    monkeypatch.setattr(
        LlamaRotaryEmbedding,
        "forward",
        lambda self, x, position_ids: rotate(self, x, torch.arange(x.shape[1])[None]),
    )
    folder = tiny.write_model(tmp_path)
    engine = load_engine("transformers", EngineConfig(str(folder)))
    assert "differs from a plain pass" in engine.info.method
    assert_close(engine.score(random_jobs()), plain_scores(plain_model(folder), random_jobs()))


def test_the_tree_computes_each_distinct_token_once_across_packs(tmp_path):
    engine = load_engine(
        "transformers", EngineConfig(str(tiny.write_model(tmp_path)), args={"pack_tokens": 16})
    )
    seen = []
    hook = torch.nn.modules.module.register_module_forward_pre_hook(
        lambda module, inputs: (
            seen.append(inputs[0].numel()) if isinstance(module, torch.nn.Embedding) else None
        )
    )
    with hook:
        engine.score(random_jobs())
    prefixes = {tuple(s[:n]) for s in scored_sequences(random_jobs()) for n in range(1, len(s) + 1)}
    assert sum(seen) == len(prefixes) == engine.info.tokens_computed


def test_in_bfloat16_a_real_model_keeps_the_tree_and_its_log_odds_are_on_no_grid(smol, real):
    engine = load_engine("transformers", EngineConfig(str(smol), dtype="bfloat16"))
    assert not engine.info.slow
    (scores,) = engine.score([ScoreJob(real[2][4].context, [[token] for token in range(1000)])])
    likeliest = torch.tensor(scores).topk(20).values
    steps = (likeliest[1:] - likeliest[0]) / 0.0625
    assert (steps - steps.round()).abs().mean() > 0.15  # 0.25 if nothing is rounded, and else 0


HALF = ["bfloat16", "float16"]
PAIRS = [ScoreJob(job.context, [[7], [8]]) for job in random_jobs()]


def assert_unrounded(engine, expected):
    scores = engine.score([job._replace(candidates=[[n] for n in range(100)]) for job in PAIRS[:4]])
    ranked = torch.tensor(scores, dtype=torch.float64).sort().values
    # The likeliest and the least likely tokens have logits beyond 1, which round to multiples of 2**-10.
    steps = (ranked[:, -3:, None] - ranked[:, None, :3]) * 2**10
    assert (steps - steps.round()).abs().mean() > 0.15  # 0.25 if nothing is rounded, and else 0
    assert_close(engine.score(PAIRS), expected, 0.4)
    assert "rounded" not in engine.info.method


@pytest.mark.parametrize("dtype", HALF)
@pytest.mark.parametrize(
    ("model_type", "config"),
    [
        ("llama", {"attention_bias": True}),
        ("llama", {"tie_word_embeddings": True}),
        ("gemma2", MIXED_LAYERS | {"final_logit_softcapping": 8.0}),
        ("gemma3", MIXED_LAYERS),
        ("granite", {"logits_scaling": 0.5}),
        ("mamba", {}),
    ],
)
def test_half_precision_does_not_round_the_logits(tmp_path, model_type, config, dtype):
    folder = tiny.write_model(tmp_path, model_type, **config)
    engine = load_engine("transformers", EngineConfig(str(folder), dtype))
    assert engine.info.slow == (model_type in PLAIN_MODELS)
    assert_unrounded(engine, plain_scores(plain_model(folder), PAIRS))


@pytest.mark.parametrize("kind", ["transformers", pytest.param("vllm", marks=pytest.mark.vllm)])
def test_half_precision_does_not_round_an_adapter_on_the_output_layer(tmp_path, kind):
    folder = tiny.write_model(tmp_path / "base", head_dim=32)
    adapter = tiny.write_adapter(tmp_path / "lora", folder, target_modules=["lm_head"], lora_alpha=40)
    own = {"hf_overrides": {"max_position_embeddings": 128}} if kind == "vllm" else {}
    engine = load_engine(kind, EngineConfig(str(folder), "bfloat16", adapter_rank=4, args=own))
    assert engine.info.max_length == (128 if own else None)
    assert_unrounded(engine, plain_scores(plain_model(folder), PAIRS))
    engine.use_adapter(ScaledAdapter(str(adapter)))
    assert_unrounded(engine, plain_scores(peft_model(folder, adapter), PAIRS))
    engine.close()


@pytest.mark.parametrize("kept", [["lm_head"], []], ids=["plain output", "quantised output"])
def test_half_precision_does_not_round_a_quantised_models_logits(tmp_path, kept):
    folder = tiny.write_model(tmp_path / "whole")
    stored_as = transformers.BitsAndBytesConfig(load_in_4bit=True, llm_int8_skip_modules=kept)
    model = plain_model(folder, quantization_config=stored_as, device_map="cpu")
    model.save_pretrained(tmp_path / "small")
    assert has_quantised_head(tmp_path / "small") == (not kept)
    engine = load_engine("transformers", EngineConfig(str(tmp_path / "small"), "bfloat16"))
    assert_unrounded(engine, plain_scores(model.dequantize(torch.float32), PAIRS))


@pytest.mark.parametrize("model_type", ["llama", "bloom"])
def test_a_greedy_reply_tells_apart_logits_that_half_precision_would_tie(tmp_path, model_type):
    model = plain_model(tiny.write_model(tmp_path, model_type, tie_word_embeddings=False))
    # Every token has the same logit, but for a difference in token 9's and the opposite in token 11's.
    model.lm_head.weight.data[:] = 4 * model.lm_head.weight.data[0]
    model.lm_head.weight.data[:, 0] = 0
    model.lm_head.weight.data[[9, 11], 0] = torch.tensor([2**-10, -(2**-10)])
    model.save_pretrained(tmp_path)
    engine = load_engine("transformers", EngineConfig(str(tmp_path), "bfloat16"))
    replies = engine.generate([GenerateJob(job.context, 3, frozenset()) for job in PAIRS[:4]])
    assert {token for reply in replies for token in reply.tokens} <= {9, 11}


@pytest.mark.parametrize("dtype", HALF)
def test_widened_layers_compute_what_half_precision_does(tmp_path, dtype):
    # Wide enough for its weights to be widened in several slices.
    folder = tiny.write_model(tmp_path, intermediate_size=20_000, mlp_bias=True, num_hidden_layers=1)
    model = plain_model(folder).to(getattr(torch, dtype))
    layer = model.model.layers[0].mlp.up_proj
    layer.bias.data.normal_()
    inputs = [torch.randn(1, rows, 64, dtype=model.dtype) for rows in (1, 8)]
    expected = [layer(hidden) for hidden in inputs]
    widen_slow_layers(model)
    torch.testing.assert_close([layer(hidden) for hidden in inputs], expected)
    assert {weight.dtype for weight in model.parameters()} == {model.dtype}


def test_a_model_whose_logits_must_stay_rounded_says_so(tmp_path, monkeypatch, caplog):
    folder = tiny.write_model(tmp_path)
    monkeypatch.setattr(transformers.LlamaForCausalLM, "get_output_embeddings", lambda model: None)
    engine = load_engine("transformers", EngineConfig(str(folder), "bfloat16"))
    assert engine.info.method.startswith("prefix tree; logits rounded to bfloat16")
    assert "Set `dtype: float32`" in caplog.text
    with pytest.raises(AssertionError, match=r"> 0\.15"):
        assert_unrounded(engine, [])


def test_rounded_answers_are_not_reused_and_exact_ones_are(stub):
    def released(model):
        parts = (model.files.revision, model.template, "2026-01-01", None, None, False, model.engine)
        return digest(*parts, model.dtype, None, {}).hex()

    for dtype in ("float32", *HALF):
        model = resolved(stub, dtype=dtype)
        assert (model.fingerprint == released(model)) == (dtype == "float32")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("kind", ["transformers", pytest.param("vllm", marks=pytest.mark.vllm)])
def test_a_full_shard_of_the_longest_prompts_completes_on_cuda(smol, kind):
    engine = load_engine(kind, EngineConfig(str(smol), "bfloat16", "cuda", max_length=8192))
    scores = engine.score([ScoreJob([100 + n] * 8191, [[5], [6]]) for n in range(1024)])
    engine.close()
    assert torch.tensor(scores).isfinite().all()


@pytest.mark.parametrize("model_type", ["llama", "bloom"])
def test_the_checkpoints_sampling_defaults_never_apply(tmp_path, model_type):
    folder = tiny.write_model(tmp_path, model_type)
    model, job = plain_model(folder), GenerateJob(list(range(5, 25)), 12, frozenset())
    defaults = {"do_sample": True, "temperature": 5.0, "repetition_penalty": 9.0, "no_repeat_ngram_size": 1}
    first = int(model(torch.tensor([job.context])).logits[0, -1].argmax())
    (folder / "generation_config.json").write_text(json.dumps(defaults | {"suppress_tokens": [first]}))
    assert_greedy(model, [job], load_engine("transformers", EngineConfig(str(folder))).generate([job]))


def test_missing_weights_are_refused_not_made_up(tmp_path):
    folder = tiny.write_model(tmp_path)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 3}))
    with pytest.raises(ModelError, match="lacks 9 of the model's weights"):
        load_engine("transformers", EngineConfig(str(folder)))


def test_the_transformers_engine_needs_only_torch_and_transformers():
    import grimp

    graph = grimp.build_graph("rolebias", include_external_packages=True, cache_dir=None)
    packages = ("rolebias.engines", "rolebias.engines.transformers", "rolebias.engines.transformers.engine")
    imported = {module.split(".")[0] for name in packages for module in graph.find_upstream_modules(name)}
    only_for_patterns = {"llguidance"}  # imported when a request has one
    assert imported - sys.stdlib_module_names - only_for_patterns == {"rolebias", "torch", "transformers"}


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=1, max_size=8))
def test_a_tree_node_sees_exactly_its_own_prefix(sequences):
    tree = PrefixTree(sequences)
    for sequence, path in zip(sequences, tree.paths, strict=True):
        assert [tree.tokens[node] for node in path] == sequence
        for depth, node in enumerate(path):
            assert tree.depths[node] == depth
            assert [a for a in range(len(tree)) if a <= node < tree.ends[a]] == path[: depth + 1]


def test_quantised_weights_are_an_option_and_are_recorded(cli, out, tmp_path):
    model = tiny.write_model(tmp_path / "model")
    args = ("run", "-m", model, "-s", "deference", "--items", write_claims(tmp_path / "items.jsonl", 1))
    cli(*args, "--out", out)
    exact = read_trials(out)["logprobs"].explode()
    cli(*args, "--out", out, "--set", "quantization=bitsandbytes")
    assert 1e-3 < (read_trials(out)["logprobs"].explode() - exact).abs().max() < 3
    assert pl.read_parquet(out / "models.parquet").select("quantization", "method").row(0) == (
        "bitsandbytes",
        "prefix tree",
    )


def test_a_candidate_of_several_tokens_does_not_recompute_its_prompt(engine, real):
    job = real[2][0]
    before = engine.info.tokens_computed
    engine.score([job])
    assert [len(candidate) for candidate in job.candidates] == [4, 4]
    assert engine.info.tokens_computed - before < len(job.context) + 32 + 8
