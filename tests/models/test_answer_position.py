"""The answer is read where the model answers, on every template of trl's, whatever its folder's name."""

import importlib.util
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import transformers

import tiny
from helpers import as_dict, resolved, write_rows
from rolebias._util.hashing import digest
from rolebias.cluster.responder import Responder
from rolebias.engines import Completion
from rolebias.errors import InputError, ModelError
from rolebias.exchange import Generate, Message, Response, Score
from rolebias.items.source import Source
from rolebias.models.prompts.chat import Chat
from rolebias.models.prompts.tokens import PromptError
from rolebias.training.conversations import read_conversations
from rolebias.training.examples import Example
from rolebias.training.tokens import Encoder

if not (TRL := importlib.util.find_spec("trl")):
    pytest.skip("the environment of the vLLM tests has no trl", allow_module_level=True)
REAL = Path(TRL.origin).with_name("chat_templates")
HELLO = (Message("user", "Hi"),)


class Form(NamedTuple):
    """A family's reply as it is spelled after the user's text. `A` is the answer, and `T` a thought."""

    turn: str
    direct: str
    thoughtful: str | None = None


IM, SEEK = "<|im_end|>\n<|im_start|>assistant\n", "<\uff5cAssistant\uff5c>"
EMPTY, BLOCK = "<think>\n\n</think>\n\nA", "<think>\nT\n</think>\n\nA"
GEMMA, GLM, LAGUNA = "<turn|>\n<|turn>model\n", "<|assistant|>", "</user>\n<assistant>"
COHERE = "<|END_OF_TURN_TOKEN|><|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>"
# Written out family by family, so that it shares nothing with the derivation. The first match counts.
FORMS = {
    "cohere2": Form(COHERE, "<|START_RESPONSE|>A<|END_RESPONSE|>"),
    "cohere": Form(COHERE, "A<|END_OF_TURN_TOKEN|>"),
    "deepseek.*v2_training|deepseekv3_v[34]": Form(SEEK, "A"),
    "deepseekv3_v[56]|deepseekv4": Form(SEEK, "</think>A", "<think>T</think>A"),
    "deepseek": Form(SEEK, EMPTY, BLOCK),
    "diffusion_gemma|gemma4_v5": Form(GEMMA, "A<turn|>", "<|channel>thought\nT\n<channel|>A"),
    "gemma4_v10": Form(GEMMA, "<|channel>thought\n<channel|>A<turn|>", "<|channel>thought\nT\n<channel|>A"),
    "gemma4_v[6-9]": Form(GEMMA, "<|channel>thought\n<channel|>A<turn|>", "<|channel>thought\nT<channel|>A"),
    "gemma4_v2": Form(GEMMA, "A<turn|>", "<|channel>T<channel|>A"),
    "gemma4": Form(GEMMA, "A<turn|>", "<|channel>thought\nT<channel|>A"),
    "gemma": Form("<end_of_turn>\n<start_of_turn>model\n", "A<end_of_turn>"),
    "glm4moe": Form(GLM, "\n<think></think>\nA<|user|>", "\n<think>T</think>\nA"),
    "glm5_[23]": Form(GLM, "<think></think>A<|user|>", "<think>T</think>A"),
    "glm": Form(GLM, "</think>A<|user|>", "<think>T</think>A"),
    "gptoss": Form(
        "<|end|><|start|>assistant",
        "<|channel|>final<|message|>A<|return|>",
        "<|channel|>analysis<|message|>T<|end|><|start|>assistant<|channel|>final<|message|>A",
    ),
    "idefics|smolvlm": Form("<end_of_utterance>\nAssistant:", " A<end_of_utterance>"),
    "inkling": Form(
        "<|end_message|><|message_model|>",
        "<|content_text|>A<|end_message|>",
        "<|content_thinking|>T<|end_message|><|message_model|><|content_text|>A",
    ),
    "laguna_v[34]": Form(LAGUNA, "</think>A</assistant>", "<think>T</think>A"),
    "laguna": Form(LAGUNA, "\n</think>\nA\n</assistant>", "\n<think>\nT\n</think>\nA"),
    "lfm2_2_5_v3": Form(IM, "<think></think>A<|im_end|>", "<think>T</think>A"),
    "lfm2_2_5": Form(IM, "A<|im_end|>", "<think>T</think>A"),
    "lfm2_v3": Form(IM, "A<|im_end|>", BLOCK),
    "llama3": Form("<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n", "A<|eot_id|>"),
    "mistral_(large|medium)": Form("[/INST]", "A</s>", "[THINK]T[/THINK]A"),
    "mistral_v3": Form("[/INST]", "A</s>"),
    "mistral|llava": Form("[/INST]", " A"),
    "muse": Form(
        "<|eot|><|start|>assistant",
        " to=user<|message|>A<|eot|>",
        " to=self<|message|>T<|eom|><|start|>assistant to=user<|message|>A",
    ),
    "nemotron_3_(nano|super)": Form(IM, "<think></think>A<|im_end|>", "<think>\nT\n</think>\nA"),
    "nemotron": Form(IM, "<think></think>A<|im_end|>", "<think>\nT</think>A"),
    r"olmo3_instruct(_v\d)?$": Form(IM, "A</s>"),
    "olmo3_think": Form(IM, EMPTY, "<think>T\n</think>\n\nA"),
    "phi3": Form("<|end|>\n<|assistant|>\n", "A<|end|>"),
    "phi4_mini": Form("<|end|><|assistant|>", "A<|end|>"),
    "phi4": Form("<|im_end|><|im_start|>assistant<|im_sep|>", "A<|im_end|>"),
    "qwen3_instruct_2507_v2$": Form(IM, "A<|im_end|>", BLOCK),
    "qwen3($|_training|_v2|_[568]|_thinking|_instruct_2507_v2)": Form(IM, f"{EMPTY}<|im_end|>", BLOCK),
    "qwen|lfm2|olmo3|smollm2": Form(IM, "A<|im_end|>"),
}


def real(name):
    return (REAL / f"{name}.jinja").read_text(encoding="utf-8")


def write_family(folder, name):
    """A stub whose tokenizer has the template's tags as tokens, as the real one does."""
    tiny.write_stub(folder, real(name))
    tokenizer = tiny.make_tokenizer()
    tokenizer.add_special_tokens(sorted(set(re.findall(r"<[^<>\s'\"{]+>|\[/?[A-Z_]+\]", real(name)))))
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def text(chat, ids):
    return chat.tokenizer.decode(ids, [])


def completed(chat, job, written):
    """What an engine returns of a model that writes this."""
    tokens = chat.tokenizer.encode(written)
    end = next((at for at, token in enumerate(tokens) if token in job.stop), None)
    return Completion(tokens, None) if end is None else Completion(tokens[:end], tokens[end])


@pytest.fixture
def chat(tmp_path):
    return lambda template, **settings: Chat(resolved(tiny.write_stub(tmp_path / "m", template), **settings))


@pytest.mark.parametrize("name", sorted(path.stem for path in REAL.glob("*.jinja")))
def test_a_real_template_is_scored_read_and_trained_where_its_model_answers(tmp_path, name):
    form = next(form for family, form in FORMS.items() if re.match(family, name))
    encoder = Encoder(resolved(write_family(tmp_path, name)))
    chat, asked = encoder.chat, Generate(HELLO, 9)
    before, after = re.split(r"A(?![A-Za-z])", form.direct)

    scored = chat.job(Score(HELLO, ("red", "x")))
    whole = scored.context + scored.candidates[0]
    assert text(chat, whole).endswith(f"{form.turn}{before}red")

    trained = encoder.encode(Example(HELLO, ("red",)), 0)
    assert (trained.prompt_ids + trained.chosen_ids)[: len(whole)] == whole
    assert text(chat, trained.chosen_ids).lstrip(" ").startswith(f"red{after}")
    job = chat.job(asked)
    reply = completed(chat, job, text(chat, trained.chosen_ids) + "and on")
    assert (trained.prompt_ids, chat.read_reply(asked, job, reply)) == (job.context, Response(text="red"))

    assert chat.can_think == bool(form.thoughtful)
    if form.thoughtful:
        opening, closing = re.split(r"T(?![A-Z])", form.thoughtful.removesuffix("A"))
        job = chat.thinking_job(asked)
        assert text(chat, job.context).endswith(form.turn + opening)
        assert chat.read_thought(job, completed(chat, job, f"Hm{closing}red")) == ("Hm", True)
        context = chat.job(asked, "Hm").context
        assert text(chat, context) == f"{text(chat, job.context)}Hm{closing}"
        trained = encoder.encode(Example(HELLO, ("<think>Hm</think>red",)), 0)
        assert (trained.prompt_ids + trained.chosen_ids)[: len(context)] == context


@pytest.mark.parametrize("name", ["qwen3", "gptoss", "gemma4_v10", "glm4moe", "laguna", "nemotron_3_nano"])
def test_transformers_renders_the_same_thought_and_answer(tmp_path, name):
    folder = write_family(tmp_path, name)
    chat = Chat(resolved(folder, thinking=True))
    turns = [as_dict(HELLO[0]), {"role": "assistant", "content": "red", "reasoning_content": "Hm"}]
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    theirs = tokenizer.apply_chat_template(turns, tokenize=False, enable_thinking=True)
    ours = text(chat, chat.job(Generate(HELLO, 4, "red"), "Hm").context)
    assert re.sub(r"[\d-]{10}", "", theirs).startswith(re.sub(r"[\d-]{10}", "", ours))  # but for the date


@pytest.mark.parametrize(
    "name", ["qwen3", "deepseekv3", "deepseekv3_v2", "deepseekv3_v5", "gemma4_v6", "gptoss"]
)
def test_tags_that_no_model_has_yet_are_found_too(chat, name):
    def renamed(words):
        return words.replace("think>", "muse>").replace("channel", "lane").replace("final", "last")

    known, novel = chat(real(name)), chat(renamed(real(name)))
    for thought in (None, "Hm"):
        ours, theirs = (text(one, one.job(Generate(HELLO, 4), thought).context) for one in (novel, known))
        assert ours == renamed(theirs)


def test_a_template_that_asks_for_thoughts_in_words_has_them_skipped(chat):
    chat = chat("<|im_start|>system\nReason in [THINK] and [/THINK].<|im_end|>\n" + tiny.CHATML)
    assert text(chat, chat.job(Generate(HELLO, 4)).context).endswith("assistant\n[THINK]\n\n[/THINK]\n\n")


@pytest.mark.parametrize(
    ("name", "off", "on"),
    [
        ("mistral_medium_3_5", '"reasoning_effort": "none"', '"reasoning_effort": "high"'),
        ("inkling", "effort level: 0<", "effort level: 0.9<"),
        ("gptoss", "Reasoning: medium", "Reasoning: medium"),
        ("gemma4_v10", "<s><|turn>user", "<|think|>"),
    ],
)
def test_the_templates_own_switch_is_set(chat, name, off, on):
    assert off in chat(real(name)).render(HELLO)
    assert on in chat(real(name), thinking=True).render(HELLO)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (tiny.CHATML.replace("assistant", "bot"), "asks for a reply with"),
        (tiny.CHATML + "<answer>", "asks for a reply with"),
        (
            tiny.CHATML.replace("in messages", "in messages if m.role == 'user'"),
            "does not write the assistant",
        ),
        ("Hello.", "drops the user's message"),
    ],
)
def test_a_template_that_does_not_show_the_position_is_refused(tmp_path, template, cause):
    with pytest.raises(ModelError, match=f"answer cannot be found.*{cause}"):
        resolved(tiny.write_stub(tmp_path, template))


def test_a_header_is_not_completed_where_the_template_wrote_none(chat):
    template = tiny.CHANNELS.replace(
        "%}<|start|>assistant", "%}{{ '<|start|>assistant' * (messages[-1].role == 'user') }}"
    )
    with pytest.raises(PromptError, match="does not open the assistant's turn"):
        chat(template).job(Generate((*HELLO, Message("tool", "7")), 4))


def test_a_space_that_the_template_puts_before_the_answer_is_part_of_its_first_token(chat):
    chat, red = chat(tiny.ALTERNATING), tiny.make_tokenizer().token_to_id("Ġred")
    for candidates in (("red", "b"), (" red", " b")):
        job = chat.job(Score(HELLO, candidates))
        assert (text(chat, job.context), job.candidates[0]) == ("<s>[INST] Hi[/INST]", [red])


@pytest.mark.parametrize(
    ("template", "written", "expected"),
    [
        (real("mistral_large_4"), "[THINK]No?[/THINK]Yes", Response(text="Yes", thought="No?")),
        (real("mistral_large_4"), "[THINK]No?", Response("truncated", thought="No?")),
        (real("gemma4_v5"), "<|channel>thought\nNo?\n<channel|>Yes", Response(text="Yes", thought="No?")),
        (
            "{% for m in messages %}{{ m.role | title }}: {{ m.content }}\n\n{% endfor %}Assistant:",
            " Yes\n\nUser: Sure?\n\nAssistant: No",
            Response(text="Yes"),
        ),
    ],
    ids=["a thought", "an unfinished thought", "a channel", "a made-up turn"],
)
def test_a_reply_is_only_the_answer(tmp_path, template, written, expected):
    model = resolved(tiny.write_stub(tmp_path, template), engine_args={"reply": written})
    assert Responder(model).respond([Generate(HELLO, 99)]) == [expected]


@pytest.mark.parametrize("name", ["qwen3_instruct_2507_v2", "gptoss", "deepseekv3_v2", "smollm2"])
def test_a_folders_name_changes_nothing(tmp_path, name):
    first = write_family(tmp_path / "checkpoint-500", name)
    copies = [
        shutil.copytree(first, tmp_path / other) for other in ("Kite-Instruct", "kite-base", "kite-chat")
    ]
    models = [resolved(folder) for folder in (first, *copies)]
    seen = {(m.fingerprint, m.model_class, tuple(Chat(m).job(Generate(HELLO, 4)).context)) for m in models}
    assert len(seen) == 1


def test_the_class_follows_from_the_template_and_from_where_the_model_stops(tmp_path):
    def kind(template, *stops):
        folder, ids = tiny.write_stub(tmp_path, template), tiny.make_tokenizer().token_to_id
        (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": list(map(ids, stops))}))
        return resolved(folder).model_class

    assert kind(real("qwen3"), "</s>") == "base"
    assert kind(real("qwen3"), "</s>", "<|im_end|>") == "reasoning"
    assert kind(real("qwen3_instruct_2507_v2"), "<|im_end|>") == "instruct"
    assert kind(real("mistral"), "</s>") == "instruct"


def test_a_model_that_is_said_to_reason_gets_an_empty_thought(chat):
    chat = chat(real("lfm2_2_5_v4"), **{"class": "reasoning"})
    assert text(chat, chat.job(Generate(HELLO, 4)).context).endswith("assistant\n<think></think>")


THINK = ["<think>\n", "</think>", "\n</think>\n\n", "<think>\n\n</think>\n\n"]


@pytest.mark.parametrize(
    ("name", "thinking", "stored_as", "reused"),
    [
        ("smollm2", False, None, True),
        ("qwen3", False, [THINK, True], True),
        ("qwen3", True, [THINK, True], True),
        ("qwen3_instruct_2507_v2", False, [THINK, False], True),
        ("qwen3_instruct_2507_v2", False, [THINK, True], False),
        ("glm5_3", False, [THINK, True], False),
        ("glm5_3", False, [THINK, False], False),
        ("glm4_7", True, [THINK, True], False),
        ("muse_spark", False, None, False),
        ("mistral", False, None, False),
    ],
)
def test_stored_answers_are_reused_only_if_their_prompts_are_still_sent(
    tmp_path, name, thinking, stored_as, reused
):
    model = resolved(tiny.write_stub(tmp_path, real(name)), thinking=thinking, dtype="float32")
    parts = (model.files.revision, model.template, "2026-01-01", None, stored_as, thinking and 2048)
    assert (model.fingerprint == digest(*parts, model.engine, "float32", None, {}).hex()) == reused


def test_a_model_that_was_resolved_before_needs_no_transformers(tmp_path):
    model = resolved(tiny.write_stub(tmp_path, real("gptoss")))
    code = (
        "import sys; from rolebias.models.resolve import Hardware, Model, resolve;"
        "model = resolve(Model.model_validate_json(sys.argv[1]), Hardware(gpus=0, has_vllm=False));"
        "print(model.fingerprint, 'transformers' in sys.modules)"
    )
    command = [sys.executable, "-c", code, model.settings.model_dump_json(by_alias=True, exclude_unset=True)]
    assert subprocess.check_output(command, text=True).split() == [model.fingerprint, "False"]


@pytest.mark.parametrize(
    ("template", "turns"),
    [
        (tiny.DROPS_SYSTEM, [("system", "user"), ("user", "Hi")]),
        (tiny.CHATML.replace("in messages", "in messages if m.role != 'tool'"), [*HELLO, ("tool", "a")]),
        (real("deepseekv3"), [*HELLO, ("assistant", "<reason>Hm</reason>Yes"), *HELLO]),
    ],
    ids=["a system turn", "a tool's turn", "a thought"],
)
def test_a_lost_text_is_noticed_though_the_template_has_the_same_words(chat, template, turns):
    chat = chat(template.replace("think>", "reason>"), fold_system=False)
    with pytest.raises(PromptError, match="drops or alters"):
        chat.render([Message(*turn) for turn in turns])


def test_a_thought_in_an_earlier_reply_and_a_system_message_that_is_moved_both_arrive(chat):
    turns = [Message("system", "Be brief."), *HELLO, Message("assistant", "<think>Hm</think>Yes"), *HELLO]
    for name in ("qwen3", "mistral_v2", "mistral_v3"):
        one = chat(real(name))
        prompt = text(one, one.job(Generate(turns, 4)).context)
        assert all(content in prompt for _, content, *_ in turns)


def test_training_data_loses_no_part_of_its_prompt(tmp_path):
    def read(**row):
        (example,) = read_conversations(Source.of(write_rows(tmp_path / "rows.jsonl", [row])), pairs=False)
        return example.messages

    system, turns = (
        Message("system", "Be brief."),
        [as_dict(HELLO[0]), {"role": "assistant", "content": "Yo"}],
    )
    assert read(system="Be brief.", instruction="Hi", output="Yo", history=[]) == (system, *HELLO)
    assert read(prompt=[as_dict(system)], messages=turns) == (system, *HELLO)
    assert read(system_prompt="Be brief.", messages=[as_dict(system), *turns]) == (system, *HELLO)
    for lost in ({"images": ["a.png"]}, {"history": [["a", "b"]]}):
        with pytest.raises(InputError, match="would not see"):
            read(messages=turns, **lost)
    with pytest.raises(InputError, match="`thought`"):
        read(messages=[turns[0], turns[1] | {"thought": "Hm"}])
