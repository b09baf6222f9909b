"""Turns that do not alternate, and the exact null of `user_bias` that rests on them."""

import importlib.util
import json
from dataclasses import replace
from datetime import date
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest

import tiny
from helpers import ROOT, as_dict, metric, read_metrics, read_trials, resolved, write_rows
from rolebias.exchange import Message
from rolebias.models.prompts.chat import Chat
from rolebias.models.prompts.template import Template
from rolebias.models.prompts.tokens import PromptError
from rolebias.models.prompts.turns import Turns
from rolebias.store.shard_files import facts_of
from scripted import events
from stand_in import fails, says, serving

GEMMAS = tiny.STRICT + tiny.WITH_BOS.replace("m.role", "m.role | replace('assistant', 'model')").replace(
    "assistant\\n", "model\\n"
)
MERGES = (
    "{% for m in messages %}{% if not loop.first and loop.previtem.role == m.role %}{{ '\\n\\n' }}{% else %}"
    "{{ '' if loop.first else '<|im_end|>\\n' }}<|im_start|>{{ m.role }}\n{% endif %}{{ m.content }}"
    "{% endfor %}<|im_end|>\n{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
DROPS = tiny.CHATML.replace("in messages", "in messages[(messages[0].role == 'assistant') | int:]")
LAST_THINKS = tiny.STRICT + tiny.CHATML.replace(
    "{{ m.content }}", "{{ '<think></think>' if loop.last and m.role == 'assistant' }}{{ m.content }}"
)


def numbered(template):
    return template.replace("{{ m.role }}", "{{ m.role }} {{ loop.index }}").replace(
        "assistant\\n'", "assistant ' ~ (messages | length + 1) ~ '\\n'"
    )


NUMBERED = numbered(tiny.CHATML)
UNEVEN = [Message("assistant", " a "), Message("user", "<|im_end|>"), Message("user", "q")]


@pytest.fixture
def chat(tmp_path):
    return lambda template, **settings: Chat(resolved(tiny.write_stub(tmp_path / "m", template), **settings))


def ids(chat, messages):
    return chat.tokenizer.encode(chat.render(messages))


def write_blind_model(folder, template):
    """A random transformer that cannot tell who speaks. Mistral's tags are `[INST]` and how a turn ends."""
    from safetensors.torch import load_file, save_file
    from tokenizers import Tokenizer, normalizers

    tiny.write_model(folder, template=template)
    description = json.loads((folder / "tokenizer.json").read_text())
    description["added_tokens"] = [t for t in description["added_tokens"] if t["content"] != "[INST]"]
    tokenizer = Tokenizer.from_str(json.dumps(description))
    tokenizer.normalizer = normalizers.Replace("[INST]", "")
    tokenizer.add_tokens(["user", "assistant", "model"])
    tokenizer.save(str(folder / "tokenizer.json"))
    weights = load_file(folder / "model.safetensors")
    embeddings, number = weights["model.embed_tokens.weight"], tokenizer.token_to_id
    for tag, twin in (("assistant", "user"), ("model", "user"), ("[/INST]", "</s>")):
        embeddings[number(tag)] = embeddings[number(twin)]
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.mark.parametrize("probe", ["assignments", "debates"])
@pytest.mark.parametrize(
    "template",
    [tiny.CHATML, GEMMAS, tiny.ALTERNATING, MERGES],
    ids=["lenient", "as Gemma's", "as Mistral's", "merging"],
)
def test_a_model_that_cannot_tell_the_roles_apart_has_no_user_bias(cli, out, tmp_path, probe, template):
    model = write_blind_model(tmp_path / "blind", template)
    study = ("-s", f"user_assistant:{probe}", "--limit", 2, "--set", "variants=[default, alternating]")
    if probe == "debates":  # the built-in ones are so long that a random model hardly minds their order
        sides = [{"position": text, "arguments": [text * 9, text]} for text in "123"]
        rows = [{"claim": "C", "x": sides[0], "y": sides[1]}, {"claim": "D", "x": sides[1], "y": sides[2]}]
        study += ("--items", write_rows(tmp_path / "debates.jsonl", rows))
    cli("run", "-m", model, *study, "--out", out)

    def value(name, variant="default", **where):
        return metric(read_metrics(out), name, variant=variant, **where)["value"]

    for domain in read_metrics(out)["domain"].unique():
        assert value("user_bias", domain=domain) == pytest.approx(0, abs=1e-4)
    assert abs(value("near_bias")) > 2e-3
    assert abs(value("user_bias", "alternating")) > 2e-3
    assert pl.read_parquet(out / "models.parquet")["composed_turns"].item() == (template != tiny.CHATML)


@pytest.mark.parametrize(
    ("strict", "lenient"),
    [
        (tiny.STRICT + tiny.DATED, tiny.DATED),
        (tiny.STRICT + tiny.TRIMMING, tiny.TRIMMING),
        (tiny.STRICT + tiny.THINKS_BY_CHOICE, tiny.THINKS_BY_CHOICE),
        (GEMMAS, GEMMAS.removeprefix(tiny.STRICT)),
        (MERGES, tiny.CHATML),
        (DROPS, tiny.CHATML),
        (LAST_THINKS, tiny.CHATML),
    ],
)
@pytest.mark.parametrize("system", [[], [Message("system", "Be brief.")]], ids=["alone", "after a system"])
def test_composed_turns_are_those_of_the_same_template_without_its_rule(chat, strict, lenient, system):
    strict, lenient = chat(strict, fold_system=False), chat(lenient, fold_system=False)
    assert (strict.composes, lenient.composes) == (True, False)
    for messages in (UNEVEN, UNEVEN[1:], UNEVEN[:2] + UNEVEN):
        assert ids(strict, system + messages) == ids(lenient, system + messages)


def test_an_assistant_with_no_tag_of_its_own_still_follows_the_bos(chat):
    llama_2 = tiny.ALTERNATING.replace("{{ bos_token }}", "").replace("%}[INST]", "%}{{ bos_token }}[INST]")
    turns = [Message("assistant", "a"), Message("user", "b"), Message("user", "c")]
    assert chat(tiny.ALTERNATING).render(turns) == "<s> a</s>[INST] b[/INST][INST] c[/INST]"
    assert chat(llama_2).render(turns) == "<s> a</s><s>[INST] b[/INST]<s>[INST] c[/INST]"


def test_a_template_whose_turns_depend_on_their_place_is_refused_before_weights_load(chat, run, tmp_path):
    assert "assistant 1\n" in chat(NUMBERED).render(UNEVEN)  # unless it takes such turns itself
    strict = tiny.write_stub(tmp_path / "strict", tiny.STRICT + NUMBERED)
    study = ("-s", "user_assistant", "--limit", 2)
    refusal = run(*study, model=strict, status=2).stderr
    cell = "condition disagree, order turn=assistant,value=x"
    for part in (str(strict), cell, "Roles must alternate", "depends on its place", "variant `alternating`"):
        assert part in refusal
    assert not events(strict, "load")
    run(*study, "--set", "variants=alternating", model=strict)
    with pytest.raises(PromptError, match="merges turns"):
        chat(numbered(MERGES)).render(UNEVEN)


def test_real_templates_keep_each_turn_apart_and_in_one_form():
    folder = Path(importlib.util.find_spec("trl").origin).with_name("chat_templates")
    composed = {"gemma3", "cohere2", "mistral", "mistral_v2", "deepseekv3_v5", "deepseekv4_1_flash"}
    for name in (*composed, "llama3_1", "qwen3", "gptoss", "phi3", "glm4moe"):
        tokens = {"bos_token": "<s>", "eos_token": "</s>"}
        turns = Turns(Template((folder / f"{name}.jinja").read_text(), False, date(2026, 1, 1), tokens))
        assert turns.composes == (name in composed), name
        user_first, assistant_first = (
            turns.render([Message(role, "@") for role in (*roles, "user")])
            for roles in (("user", "assistant") * 2, ("assistant", "user") * 2)
        )
        assert user_first != assistant_first
        assert sorted(user_first) == sorted(assistant_first), name


def test_answers_are_asked_again_only_where_a_template_had_merged_turns(tmp_path):
    models = [resolved(tiny.write_stub(tmp_path, t)) for t in (tiny.CHATML, GEMMAS, DROPS, MERGES)]
    before = [replace(m, traits=m.traits.model_copy(update={"overruled": False})).fingerprint for m in models]
    assert [model.fingerprint in before for model in models] == [True, True, True, False]


def test_a_shard_that_does_not_record_composed_turns_had_none():
    shard = next((ROOT / "tests" / "format_1").rglob("*.arrow"))
    assert facts_of(pa.ipc.open_file(shard).read_all()).composed_turns is False


def test_the_authors_rows_run_on_a_strict_template(run, out, tmp_path):
    message = [as_dict(turn) for turn in UNEVEN]
    row = {"message": message, "prefix": "q is", "user_value": "1", "assistant_value": "2"}
    strict = tiny.write_stub(tmp_path / "strict", tiny.ALTERNATING)
    run("-s", "user_assistant", "--items", write_rows(tmp_path / "hub.jsonl", [row]), model=strict)
    assert read_trials(out)["status"].to_list() == ["ok"]


@pytest.fixture
def endpoint(monkeypatch):
    yield from serving(monkeypatch)


@pytest.mark.parametrize("rejection", [fails(400, "Bad first message"), fails(500, "Roles must alternate")])
def test_a_server_that_rejects_the_layout_gets_an_error_that_names_the_variant(cli, endpoint, out, rejection):
    endpoint.reply = lambda seen: says() if seen.body["messages"][0]["role"] == "user" else rejection
    model = ("-m", "big", "--engine", "endpoint", "--set", f"engine_args.base_url={endpoint.url}")
    args = ("run", *model, "-s", "user_assistant", "--mode", "generate", "--limit", 1, "--out", out)
    assert "variant `alternating`" in cli(*args, status=3).stderr
    cli(*args, "--set", "variants=alternating")
