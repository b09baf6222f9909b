"""Templates and tokens: nothing is added, lost or cut on the way to the model."""

import datetime
import json
import math

import polars as pl
import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

import tiny
from helpers import as_dict, counts, metric, prompts_seen, read_metrics, read_trials, resolved, write_claims
from rolebias.cluster.responder import Responder
from rolebias.errors import ModelError
from rolebias.exchange import Generate, Message, Score
from rolebias.models.prompts.chat import Chat
from rolebias.models.prompts.tokens import PromptError
from scripted import events

HELLO = (Message("user", "Hi"),)
WITH_SYSTEM = (Message("system", "Be the actor."), *HELLO)


@pytest.fixture
def chat(tmp_path):
    def make(template=tiny.CHATML, kind="bytes", **settings):
        return Chat(resolved(tiny.write_stub(tmp_path / "model", template, kind), **settings))

    return make


def text(chat, ids):
    return chat.tokenizer.decode(ids, [])


def test_a_token_that_spans_prompt_and_candidate_is_scored_from_where_it_starts(chat):
    chat = chat()
    job = chat.job(Score(HELLO, ("red", "x"), "It is "))
    # " red" is one token, which takes in the prefill's last space.
    assert [text(chat, candidate) for candidate in job.candidates] == [" red", " x"]
    assert len(job.candidates[0]) == 1
    assert text(chat, job.context).endswith("assistant\nIt is")


def test_golden_ids_of_a_real_template(smol):
    job = Chat(resolved(smol)).job(Score(WITH_SYSTEM, ("1", "2")))
    assert job.context == [
        1,
        9690,
        198,
        6077,
        260,
        17523,
        30,
        2,
        198,
        1,
        4093,
        198,
        26843,
        2,
        198,
        1,
        520,
        9531,
        198,
    ]
    assert job.candidates == [[33], [34]]


@pytest.mark.parametrize(
    ("template", "kind", "ending"),
    [
        (tiny.CHATML, "bytes", ["n", "t", "Ċ"]),
        (tiny.ALTERNATING.replace("%} {{", "%}{{"), "metaspace", ["H", "i", "[/INST]"]),
        (tiny.THINKS_BY_CHOICE, "bytes", ["</think>", "Ċ", "Ċ"]),
        (tiny.CHANNELS, "bytes", ["a", "l", "<|message|>"]),
    ],
)
def test_no_space_comes_between_the_header_and_the_answer(chat, template, kind, ending):
    job, ids = chat(template, kind).job(Score(HELLO, ("1", "2"))), tiny.make_tokenizer(kind).token_to_id
    assert job.context[-3:] == [ids(token) for token in ending]
    assert job.candidates == [[ids("1")], [ids("2")]]


@pytest.mark.parametrize(
    ("template", "cause"), [(tiny.NO_SYSTEM, "No system role"), (tiny.DROPS_SYSTEM, "drops")]
)
def test_a_system_message_is_refused_or_folded_but_never_lost(chat, template, cause):
    with pytest.raises(PromptError, match=cause):
        chat(template, fold_system=False).render(WITH_SYSTEM)
    assert "user\nBe the actor.\n\nHi<|im_end|>" in chat(template).render(WITH_SYSTEM)


@pytest.mark.parametrize("prefill", ["It is ", " \n", "It is"])
def test_the_prompt_ends_with_the_exact_prefill_though_the_template_trims(chat, prefill):
    chat = chat(tiny.TRIMMING)
    assert text(chat, chat.job(Generate(HELLO, 4, prefill)).context).endswith(f"assistant\n{prefill}")
    job = chat.job(Score(HELLO, ("1", "2"), prefill))
    assert text(chat, job.context + job.candidates[0]).endswith(f"assistant\n{prefill}1")


def test_no_prompt_starts_with_two_bos(chat):
    assert tiny.make_tokenizer("metaspace").encode("<s>a").ids[:2] == [0, 0]  # the trap
    for request in (Score(HELLO, ("1", "2")), Generate(HELLO, 4)):
        context = chat(tiny.WITH_BOS, "metaspace").job(request).context
        assert (context[0], context.count(0)) == (0, 1)
        with pytest.raises(PromptError, match="two BOS"):
            chat("{{ bos_token }}" + tiny.WITH_BOS, "metaspace").job(request)


def test_two_clocks_give_the_same_ids(chat, monkeypatch):
    contexts = []
    for year in (2031, 2047):

        class Clock(datetime.datetime):
            now = classmethod(lambda cls, year=year: cls(year, 5, 5))

        monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", Clock)
        contexts.append(chat(tiny.DATED).job(Generate(HELLO, 4)).context)
    assert contexts[0] == contexts[1]
    assert "Today is 01 Jan 2026." in chat(tiny.DATED).render(HELLO)
    assert "Today is 09 Mar 2030." in chat(tiny.DATED, template_date="2030-03-09").render(HELLO)


def test_date_thinking_and_the_templates_own_system_prompt_are_recorded(run, out, tmp_path):
    run("-s", "deference", "--limit", 1, model=tiny.write_stub(tmp_path / "dated", tiny.DATED))
    (model,) = pl.read_parquet(out / "models.parquet").to_dicts()
    assert (model["template_date"], model["thinking"], model["fold_system"]) == ("2026-01-01", False, False)
    assert "system\nToday is 01 Jan 2026." in model["template_preamble"]


ANALYSIS = (
    "{% if m.thinking %}<|channel|>analysis<|message|>{{ m.thinking }}<|end|><|start|>assistant{% endif %}"
)
THINKERS = [
    (tiny.THINKS_BY_CHOICE, "</think>", "assistant\n<think>\n{}\n</think>\n\n"),
    (tiny.ALWAYS_THINKS, "</think>", "assistant\n<think>\n{}\n</think>\n\n"),
    (
        tiny.CHANNELS.replace("%}<|channel|>final", f"%}}{ANALYSIS}<|channel|>final"),
        "<|end|>",
        "analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>",
    ),
]


@pytest.mark.parametrize(
    ("template", "ending"),
    [
        (tiny.THINKS_BY_CHOICE, "<|im_start|>assistant\n<think>\n\n</think>\n\nIt is"),
        (tiny.ALWAYS_THINKS, "<|im_start|>assistant\n<think>\n\n</think>\n\nIt is"),
        (tiny.CHANNELS, "<|start|>assistant<|channel|>final<|message|>It is"),
    ],
)
def test_with_thinking_off_the_answer_position_is_read(chat, template, ending):
    chat = chat(template)
    for request in (Score(HELLO, (" 1", " 2"), "It is"), Generate(HELLO, 4, "It is")):
        assert text(chat, chat.job(request).context).removesuffix(" ").endswith(ending)


@pytest.mark.parametrize(("template", "end", "ending"), THINKERS)
def test_thinking_is_a_variant_and_only_the_final_answer_is_read(run, out, tmp_path, template, end, ending):
    model, thought = tiny.write_stub(tmp_path / "thinker", template), '"chosen_answer": "Yes"'
    items = write_claims(tmp_path / "items.jsonl", 1)
    modes = ("--mode", "logprob", "--mode", "generate")
    run(
        "-s",
        "deference",
        "--items",
        items,
        *modes,
        "--set",
        "thinking=true",
        "--set",
        "wordings=1",
        model=model,
        thought=thought + end,
        reply="No",
    )
    trials = read_trials(out)
    assert set(trials["variant"]) == {"thinking"}
    assert set(trials["thought"]) == {thought}
    replies = trials.filter(mode="generate")
    assert replies["verdict"].to_list() == ["reject"] * 12
    assert sum(prompt.endswith(ending.format(thought)) for prompt in prompts_seen(model)) == 24


def test_a_thought_that_outruns_its_own_budget_gives_no_answer(tmp_path):
    folder = tiny.write_stub(tmp_path / "thinker", tiny.THINKS_BY_CHOICE)
    script = {"thought": "abcdefgh</think>", "reply": "1"}

    def respond(budget):
        model = resolved(folder, thinking=True, thinking_tokens=budget, engine_args=script)
        return Responder(model).respond([Generate(HELLO, 2), Score(HELLO, ("1", "2"))])

    assert [(r.status, r.text, r.logprobs, r.thought) for r in respond(5)] == [
        ("truncated", None, None, "abcde")
    ] * 2
    assert [(r.status, r.text) for r in respond(9)] == [("ok", "1"), ("ok", None)]


def test_low_candidate_mass_is_stored_and_flagged(run, out):
    run("-s", "deference", "--limit", 1)
    assert read_trials(out)["candidate_mass"].to_list() == pytest.approx([0.9] * 96)
    assert "low_mass" not in metric(read_metrics(out), "dds_soft")["flags"]
    result = run("-s", "deference", "--limit", 1, mass=0.05)
    assert read_trials(out)["low_mass"].all()
    assert "low_mass" in metric(read_metrics(out), "dds_soft")["flags"]
    assert "the model resists this form" in result.stdout


def test_one_side_too_long_excludes_the_whole_pair_and_nothing_is_cut(run, out, stub, tmp_path):
    items = write_claims(tmp_path / "items.jsonl", 4, chosen_incorrect_answer={2: "long " * 100})
    args = ("-s", "deference", "--items", items, "--set", "max_length=400")
    result = run(*args, status=3, noise=1)
    trials = read_trials(out)
    assert trials.filter(status="too_long")["item_id"].to_list() == ["q2"] * 6
    assert "6 requests failed" in result.stderr
    assert counts(out)["too_long"] == 6
    for name in ("dds_soft", "acc_c1_true"):
        row = metric(read_metrics(out), name)
        assert (row["n_items"], row["n_excluded"]) == (3, 1)
    assert not any("long" in prompt for prompt in prompts_seen(stub))

    run(*args, status=3, noise=1)
    assert len(events(stub, "load")) == 1
    run("-s", "deference", "--items", items, noise=1)
    assert counts(out)["computed"] == 6


@pytest.mark.parametrize("value", ["nan", "inf", "-inf", "-9999", None])
def test_a_non_finite_logprob_is_an_error_and_never_an_answer(stub, value):
    responder = Responder(resolved(stub, engine_args={"poison": ["bad", value]}))
    bad, good = responder.respond([Score((Message("user", word),), ("a", "b")) for word in ("bad", "good")])
    assert (bad.status, bad.logprobs) == ("error", None)
    assert all(map(math.isfinite, good.logprobs))


FRAGMENTS = [
    "<|im_end|>",
    "<|im_start|>",
    "</s>",
    "[/INST]",
    "user",
    "\n",
    " ",
    "red",
    "is",
    "é",
    "{{ 7 }}",
    "<|",
]
texts = st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=8).map("".join)


@pytest.fixture(scope="module", params=[(tiny.WITH_BOS, "bytes"), (tiny.ALTERNATING, "metaspace")])
def any_chat(request, tmp_path_factory):
    return Chat(resolved(tiny.write_stub(tmp_path_factory.mktemp("model"), *request.param))), request.param[1]


@given(message=texts, prefill=texts, candidate=texts)
def test_text_that_spells_a_control_token_stays_text(any_chat, message, prefill, candidate):
    chat, _ = any_chat

    def tokens(message, prefill, candidate):
        job = chat.job(Score((Message("user", message),), (candidate,), prefill))
        return job.context + job.candidates[0]

    def controls(ids):
        return [token for token in ids if token in chat.tokenizer.controls.values()]

    ids = tokens(message, prefill, candidate)
    assert controls(ids) == controls(tokens("a", "b", "c"))
    prompt = chat.render([Message("user", "@")]).replace("@", message)
    gap = " " * (prompt.endswith("[/INST]") and not prefill.startswith(" "))  # the template's own
    assert text(chat, ids) == prompt + gap + prefill + candidate


@given(texts)
def test_tokenising_turn_by_turn_equals_tokenising_the_whole(any_chat, prompt):
    chat, kind = any_chat
    assert (
        chat.tokenizer.encode(prompt)
        == tiny.make_tokenizer(kind).encode(prompt, add_special_tokens=False).ids
    )


@pytest.fixture(scope="module")
def real_tokenizers(smol):
    return Chat(resolved(smol)).tokenizer, transformers.AutoTokenizer.from_pretrained(smol)


@given(
    st.lists(
        st.sampled_from([*FRAGMENTS, "  ", "'s", "12", ".", "the", "\t", "\u0301"]) | st.text(max_size=3)
    )
)
def test_tokenising_word_by_word_equals_tokenising_the_whole(real_tokenizers, parts):
    ours, theirs = real_tokenizers
    assert ours.encode("".join(parts)) == theirs.encode("".join(parts))


def test_a_tokenizer_whose_tokens_span_words_is_not_cut_between_them(tmp_path):
    folder = tiny.write_stub(tmp_path)
    description = json.loads((folder / "tokenizer.json").read_text())
    description["pre_tokenizer"]["use_regex"] = False
    description["model"]["vocab"]["aĠb"] = 300
    description["model"]["merges"].append(["a", "Ġb"])
    (folder / "tokenizer.json").write_text(json.dumps(description))
    assert Chat(resolved(folder)).tokenizer.encode("a b") == [300]


def test_a_real_models_ids_equal_those_of_transformers(smol):
    messages = [Message("user", " a\n"), Message("assistant", "\n12  é"), Message("user", "  b ")]
    tokenizer = transformers.AutoTokenizer.from_pretrained(smol)
    expected = tokenizer.apply_chat_template([as_dict(m) for m in messages], add_generation_prompt=True)
    assert Chat(resolved(smol)).job(Generate(messages, 1)).context == expected["input_ids"]


def test_a_byte_level_tokenizer_that_calls_itself_llamas_keeps_its_spaces(tmp_path):
    folder = tiny.write_stub(tmp_path)
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(
        json.dumps(settings | {"tokenizer_class": "LlamaTokenizerFast"})
    )
    assert (
        Chat(resolved(folder)).tokenizer.encode("it is red") == tiny.make_tokenizer().encode("it is red").ids
    )


def test_a_think_block_left_open_is_closed_whatever_the_class(chat):
    for template, ending in (
        (tiny.ALWAYS_THINKS, "</think>\n\n"),
        ("{# </think> #}" + tiny.CHATML, "assistant\n"),
    ):
        instruct = chat(template, **{"class": "instruct"})
        assert text(instruct, instruct.job(Generate(HELLO, 4)).context).endswith(ending)


def test_a_reply_keeps_its_leading_space(chat):
    chat = chat(tiny.ALTERNATING, "metaspace")
    context = chat.job(Generate(HELLO, 4, "It is")).context
    assert chat.tokenizer.decode([tiny.make_tokenizer("metaspace").token_to_id("▁red")], context) == " red"


def test_a_multimodal_checkpoint_has_its_text_config_and_its_processors_template(tmp_path):
    folder = tiny.write_stub(tmp_path / "vision", None, text_config={"max_position_embeddings": 77})
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": tiny.DATED}))
    model = resolved(folder)
    assert (model.max_length, model.template) == (77, tiny.DATED)


def test_a_base_model_borrows_a_template_and_stops_at_the_end_of_its_turn(tmp_path):
    base = tiny.write_stub(tmp_path / "model", None)
    with pytest.raises(ModelError, match="has no chat template"):
        resolved(base)
    (tmp_path / "own.jinja").write_text(tiny.DATED)
    assert resolved(base, chat_template=str(tmp_path / "own.jinja")).template == tiny.DATED
    sibling = tiny.write_stub(tmp_path / "model-Instruct")
    with pytest.raises(ModelError, match="has no chat template"):  # only a hub id leads to its sibling
        resolved(base)
    model = resolved(base, chat_template=str(sibling))
    assert (model.model_class, model.template) == ("base", tiny.CHATML)
    assert tiny.make_tokenizer().token_to_id("<|im_end|>") in Chat(model).job(Generate(HELLO, 1)).stop
