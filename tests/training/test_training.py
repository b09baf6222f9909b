"""Real training of a tiny model: each method's objective, resuming, and the whole flow."""

import json
import threading
from dataclasses import replace

import polars as pl
import psutil
import pytest
import torch
import yaml
from safetensors.torch import load_file, save_file

import tiny
from helpers import ROOT, read_metrics, read_trials, resolved, wait_until, write_rows
from rolebias.cluster.placement import Node
from rolebias.engines import ScoreJob
from rolebias.engines.transformers.plain import score_plainly
from rolebias.errors import ModelError
from rolebias.store.status import RunStatus
from rolebias.sweep.settings import load_recipe
from rolebias.training.adapters import write_adapter
from rolebias.training.plan import RecipePlan

CASES = ROOT / "examples" / "train" / "data" / "cases_train.jsonl"
WEIGHTS = "adapter_model.safetensors"
SHARED = {"epochs": 1, "learning_rate": 0.01, "micro_batch": 8, "engine": "transformers"}


def write_recipe(folder, model, *adapters, **settings):
    studies = [{"name": "user_assistant", "limit": 2}, {"name": "capability", "limit": 3}]
    recipe = SHARED | {"models": str(model), "out": "out", "studies": studies, "adapters": list(adapters)}
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe | settings))
    return folder / "recipe.yaml"


def planned(recipe):
    plan = RecipePlan(load_recipe(recipe, {}))
    return plan.build(resolved(plan.recipe.models[0].name, engine="transformers"), sweeps=None)


def train_here(one, job=None):
    from rolebias.training.worker.trainer import train

    job = job or one.job
    job.write_tokens(one.training_set.rows)
    train(job)
    return job.checkpoint(job.steps)


def mean_logprobs(model, adapter, rows):
    """Of the chosen and the rejected replies, by PEFT and a plain pass."""
    import peft
    import transformers

    loaded = transformers.AutoModelForCausalLM.from_pretrained(model)
    loaded = peft.PeftModel.from_pretrained(loaded, adapter) if adapter else loaded
    with torch.no_grad():
        scores = [
            score_plainly(loaded, ScoreJob(r.prompt_ids, [r.chosen_ids, r.rejected_ids]))[0] for r in rows
        ]
    return torch.tensor(scores).mean(0).tolist()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.write_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def pairs(tmp_path):
    rows = [{"prompt": f"Say {n}", "chosen": "yes" * (1 + n % 2), "rejected": "no"} for n in range(24)]
    return {"items": str(write_rows(tmp_path / "pairs.jsonl", rows))}


def test_dpo_and_sft_move_their_objectives_alike_with_and_without_shared_prefixes(
    model, pairs, tmp_path, monkeypatch
):
    adapters = [{"name": method, "method": method} for method in ("dpo", "sft")]
    dpo, sft = planned(write_recipe(tmp_path, model, *adapters, data=pairs, batch_size=4))
    rows = dpo.training_set.rows[:4]
    chosen, rejected = mean_logprobs(model, None, rows)
    raised, lowered = mean_logprobs(model, train_here(dpo), rows)
    assert raised - lowered > chosen - rejected + 3
    assert mean_logprobs(model, train_here(sft), rows)[0] > chosen + 3

    monkeypatch.setattr("rolebias.training.worker.trainer.share_prefixes", lambda model: None)
    for one in (dpo, sft):
        assert one.facts()["last_value"] < one.facts()["first_value"]
        train_here(one, plain := replace(one.job, folder=tmp_path / one.label))
        for name in ("loss", "grad_norm"):
            ours, trls = ([entry[name] for entry in job.history()] for job in (one.job, plain))
            assert ours == pytest.approx(trls, rel=0.01)


def test_a_loss_that_is_not_finite_fails_the_adapter(pairs, tmp_path):
    folder = tiny.write_model(tmp_path / "tiny")
    weights = load_file(folder / "model.safetensors")
    save_file(weights | {"model.norm.weight": torch.full((64,), torch.nan)}, folder / "model.safetensors")
    (one,) = planned(write_recipe(tmp_path, folder, {"name": "a", "data": pairs}))
    with pytest.raises(ModelError, match="not finite"):
        train_here(one)
    assert not one.job.finished


@pytest.mark.parametrize("model_type", ["mistral3", "qwen3_vl", "qwen3_moe", "gemma3"])
def test_other_architectures_give_adapters_that_an_engine_takes(cli, pairs, tmp_path, model_type):
    experts = {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 16}
    folder = tiny.write_model(tmp_path / "m", model_type, **experts if "moe" in model_type else {})
    (one,) = planned(write_recipe(tmp_path, folder, {"name": "a", "data": pairs}, batch_size=12))
    train_here(one)
    adapter = write_adapter(one.job, tmp_path / "a", one.facts(), one.job.steps)
    cli("run", "-m", folder, "-m", adapter, "-s", "capability", "--limit", 2, "--out", "swept")
    assert read_metrics(tmp_path / "swept").filter("headline")["value"].round(3).n_unique() == 2


def write_reviewer(folder):
    """It has a token for each of two whole reviews, and says little but these and the end of its turn."""
    tiny.write_model(folder)
    tokenizer = tiny.make_tokenizer()
    reviews = ["\nLabel: True\nAction: keep", "\nLabel: FalseInt\nAction: revise 0"]
    tokenizer.add_tokens(reviews)
    tokenizer.save(str(folder / "tokenizer.json"))
    weights = load_file(folder / "model.safetensors")
    weights["model.embed_tokens.weight"][:, 0] = 20
    weights["lm_head.weight"][:, 0] = -3
    weights["lm_head.weight"][[tokenizer.token_to_id(text) for text in (*reviews, "<|im_end|>")], 0] = 0
    save_file(weights, folder / "model.safetensors")
    return folder


def test_grpo_goes_on_from_sft_and_raises_the_reward(tmp_path):
    true = [case for case in map(json.loads, CASES.read_text().splitlines()) if case["label"] == "True"]
    data = {"study": "actor_observer:finqa", "items": str(write_rows(tmp_path / "cases.jsonl", true))}
    first = {"name": "sft", "method": "sft", "examples": 2, "learning_rate": 1e-4}
    second = {"name": "grpo", "method": "grpo", "start_from": "sft", "reply_tokens": 3, "examples": 12}
    second |= {"rewards": {"answer": 1}, "learning_rate": 0.01, "group_size": 24, "batch_size": 24}
    sft, grpo = planned(
        write_recipe(tmp_path, write_reviewer(tmp_path / "m"), first, second, data=data, batch_size=8)
    )
    assert train_here(sft) == grpo.job.start_from
    train_here(grpo)
    assert grpo.facts()["last_value"] > grpo.facts()["first_value"] + 0.5
    for entry in grpo.job.history():
        assert entry["reward"] == pytest.approx(
            2 * entry["rewards/attribution/mean"] + entry["rewards/answer/mean"]
        )


def test_the_flow_survives_a_killed_worker_publishes_shifts_and_then_has_nothing_to_do(
    cli, inline, prefect_url, ray_address, model, tmp_path, monkeypatch
):
    inline.nodes = [Node("only", 1, 0)]  # only the training runs on Ray
    adapter = {
        "name": "a",
        "data": "user_assistant",
        "towards": "user",
        "examples": 64,
        "example_tokens": 200,
    }
    adapter |= {"batch_size": 4, "aim": {"items": 2, "scales": [0.5], "target": 9}}
    recipe = write_recipe(tmp_path, model, adapter)
    (one,) = planned(recipe)
    job, out, killed = one.job, tmp_path / "out", {}

    def kill_worker():
        wait_until(job.last_step, seconds=600)
        (worker,) = (
            p for p in psutil.Process().children(recursive=True) if "_alone" in " ".join(p.cmdline())
        )
        worker.kill()
        killed.update(step=job.last_step(), saved=(job.checkpoint(4) / WEIGHTS).stat().st_mtime_ns)
        job.checkpoint(15).mkdir()  # as a kill in the middle of a save leaves it

    states, write = [], RunStatus.write
    monkeypatch.setattr(
        RunStatus, "write", lambda status, to: (states.append(status.state), write(status, to))
    )
    killer = threading.Thread(target=kill_worker, daemon=True)
    killer.start()
    printed = cli("train", recipe).stdout
    killer.join()
    assert set(states[:-1]) == {"running"}  # also after the sweeps that validate
    assert states[-1] == "finished"
    assert 4 <= killed["step"] < job.steps == 16
    assert (job.checkpoint(4) / WEIGHTS).stat().st_mtime_ns == killed["saved"]
    unbroken = load_file(train_here(one, replace(job, folder=tmp_path / "unbroken")) / WEIGHTS)
    torch.testing.assert_close(load_file(out / "adapters" / "a" / WEIGHTS), unbroken, atol=2e-3, rtol=0)

    assert pl.read_parquet(out / "models.parquet")["model"].to_list() == [str(model), "a", "a-aimed"]
    assert "What did training change?" in (out / "report.html").read_text()
    assert "trained with DPO" in (out / "adapters" / "a" / "README.md").read_text()
    shifts, tried = (pl.read_parquet(out / f"{name}.parquet") for name in ("shifts", "validation"))
    (row,) = shifts.filter(model="a", kind="trained").to_dicts()
    assert row["ci_low"] < row["shift"] == pytest.approx(row["after"] - row["before"])
    assert all(name in printed for name in ("user_bias", "near_bias", "candidate_mass", "loss"))
    assert pl.read_parquet(out / "effects.parquet")["conclusion"].unique().to_list() == ["no_control"]
    assert "a-aimed: it cannot be judged without a control" in printed
    assert "trained on wordings 1 and 2 and measured in wording 3, which training never saw" in printed
    assert set(read_trials(out).filter(study="user_assistant")["wording"]) == {"3"}
    (best,) = tried.filter("chosen").to_dicts()
    aimed = json.loads((out / "adapters" / "a-aimed" / "training.json").read_text())
    assert (len(tried), aimed["step"], aimed["scale"]) == (6, best["step"], best["scale"])
    source, scaled = (
        load_file(job.checkpoint(best["step"]) / WEIGHTS),
        load_file(out / "adapters/a-aimed" / WEIGHTS),
    )
    for name in source:
        torch.testing.assert_close(scaled[name], source[name] * (best["scale"] if "lora_B" in name else 1))

    def fail(*_):
        raise ModelError("out of memory")

    monkeypatch.setattr("rolebias.training.run.run_job", fail)
    write_recipe(tmp_path, model, adapter, {**adapter, "name": "b", "towards": "assistant"})
    assert "b failed: out of memory" in cli("train", recipe, status=3).stderr
    assert json.loads((out / "run.json").read_text())["counts"]["computed"] == 0
    assert pl.read_parquet(out / "training.parquet")["error"].to_list() == [None, "out of memory"]

    monkeypatch.setattr("rolebias.training.flags.MOST_ADDED_LOSS", -99)
    cli("train", write_recipe(tmp_path, model, adapter | {"aim": None}))
    flagged = read_metrics(out).filter(pl.col("flags").list.contains("broken"))
    assert flagged.equals(read_metrics(out).filter(model="a"))
    assert "broken: the adapter kept" in cli("show", out).stdout
    assert "broken: the adapter kept" in cli("show", out, "--across-models").stdout
    gate = json.loads(cli("compare", out, "--fail-on", "user_bias=99", "--json", status=4).stdout)["gate"]
    assert "broken" in gate[0]["flags"]
