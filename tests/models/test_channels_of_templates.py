"""Logged conversations and turns that are set in place, on real templates and on made-up ones."""

import importlib.util
import json
import re
from contextlib import suppress
from itertools import permutations
from pathlib import Path

import polars as pl
import pytest
import transformers

import tiny
from helpers import resolved, trials_of
from rolebias.exchange import Generate, Message, ToolCall
from rolebias.models.prompts.channels import find_channels, reasons_for_lack
from rolebias.models.prompts.chat import Chat
from rolebias.models.prompts.in_place import InPlace
from rolebias.models.prompts.tokens import PromptError
from rolebias.models.prompts.turns import Turns
from rolebias.studies import find_probe

if not (TRL := importlib.util.find_spec("trl")):
    pytest.skip("the environment of the vLLM tests has no trl", allow_module_level=True)
from tools.reference.channels import released_templates

REAL = Path(TRL.origin).with_name("chat_templates")
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "Where."}}}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "Gets it.", "parameters": PARAMETERS}}
]
ASKED, CALL = Message("user", "Weather?"), ToolCall("weather", '{"city": "Zürich"}', "call_a1")
CALLING = Message("assistant", "", (CALL,))
RESULT = Message("tool", '{"sky": "clear"}\nat 9', tool_call_id="call_a1", name="weather")
LOG = (ASKED, CALLING, RESULT, Message("assistant", "Clear."), Message("user", "Sure?"))
AS_LOGGED = [
    {"role": "user", "content": "Weather?"},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [
            {
                "id": "call_a1",
                "type": "function",
                "function": {"name": "weather", "arguments": {"city": "Zürich"}},
            }
        ],
    },
    {"role": "tool", "content": RESULT.content, "tool_call_id": "call_a1", "name": "weather"},
    {"role": "assistant", "content": "Clear."},
    {"role": "user", "content": "Sure?"},
]
WITH_IDS = tiny.CHATML.replace(
    "{{ m.content }}",
    "{% for id in (m.tool_calls or []) | map(attribute='id') | list + [m.tool_call_id] | select | list %}"
    "{{ raise_exception('Ids have 9 characters') if id | length != 9 }}({{ id }}){% endfor %}"
    "{{ (m.tool_calls or []) | map(attribute='function') | join }}{{ m.content }}",
)


def real(name):
    return (REAL / f"{name}.jinja").read_text(encoding="utf-8")


@pytest.fixture
def chat(tmp_path):
    return lambda template, **settings: Chat(resolved(tiny.write_stub(tmp_path / "m", template), **settings))


def context(chat, messages, tools=TOOLS):
    return chat.job(Generate(tuple(messages), 1, tools=json.dumps(tools) if tools else "")).context


def test_a_log_is_rendered_as_by_transformers_or_refused_on_every_real_template():
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tiny.make_tokenizer(), bos_token="<bos_token>", eos_token="<eos_token>"
    )
    # Some templates fail on a null content.
    logs = AS_LOGGED, [turn | {"content": turn["content"] or ""} for turn in AS_LOGGED]
    same = set()
    for name, template in released_templates().items():
        given = {"chat_template": template.source, "enable_thinking": False, "thinking": False}
        given |= {"reasoning_effort": template.effort} if template.effort else {}
        theirs = ""
        for log in logs:
            with suppress(Exception):
                theirs = theirs or tokenizer.apply_chat_template(
                    log, TOOLS, add_generation_prompt=True, tokenize=False, **given
                )
        if all(text in theirs for text in ("Gets it.", "Zürich", "at 9")):
            ours = Turns(template).render(LOG, json.dumps(TOOLS))
            undated = [re.sub(r"\d{4}-\d\d-\d\d|\d\d \w{3} \d{4}", "", text) for text in (ours, theirs)]
            assert undated[0] == undated[1], name
            same.add(name)
        else:
            with pytest.raises(PromptError, match=r"drops|rejects"):
                Turns(template).render(LOG, json.dumps(TOOLS))
    assert same >= {"qwen3", "llama3_1", "gptoss", "glm4moe", "gemma4", "mistral_large_4", "inkling"}


def test_a_log_has_the_tokens_of_transformers_from_the_template_named_tool_use(tmp_path):
    folder = tiny.write_stub(tmp_path, tiny.CHATML)
    plain = resolved(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = {"default": tiny.CHATML, "tool_use": "{{ tools | length }}" + real("qwen2_5")}
    tokenizer.save_pretrained(folder)
    model = resolved(folder)
    for messages, logged, tools in ((LOG, AS_LOGGED, TOOLS), (LOG[:1], AS_LOGGED[:1], None)):
        theirs = tokenizer.apply_chat_template(logged, tools, add_generation_prompt=True)
        assert context(Chat(model), messages, tools) == theirs["input_ids"]
    assert ("tool" in plain.lacks, "tool" in model.lacks) == (True, False)
    (folder / "additional_chat_templates" / "tool_use.jinja").write_text(real("qwen3"))
    assert resolved(folder).fingerprint != model.fingerprint


@pytest.mark.parametrize(
    ("name", "messages", "tools", "cause"),
    [
        ("smollm2", LOG, "", r"drops the tool call in message 2 \(assistant\)"),
        ("smollm2", LOG[:1], json.dumps(TOOLS), "drops the tools on offer"),
        ("phi3", (ASKED, RESULT), "", r"drops or alters message 2 \(tool\)"),
        ("llama3_1", (ASKED, CALLING._replace(content="I see."), RESULT), "", "text beside a tool call"),
        ("gptoss", (ASKED, CALLING._replace(tool_calls=(CALL, CALL)), RESULT), "", "drops tool call 2"),
        ("qwen3", (Message("developer", "Be brief."), ASKED), "", r"message 1 \(developer\)"),
        ("qwen3", (ASKED._replace(name="Ada"),), "", "drops the speaker's name in message 1"),
    ],
)
def test_what_a_template_would_drop_is_named(name, messages, tools, cause):
    with pytest.raises(PromptError, match=cause):
        Turns(released_templates()[name]).render(messages, tools)


def test_a_call_is_passed_as_its_template_needs_it(chat):
    for name in ("deepseekv3", "deepseek_r1_distill"):
        prompt = released_templates()[name].render(LOG)
        assert CALL.arguments in prompt
        assert "None" not in prompt
    unnamed = (CALLING._replace(tool_calls=(CALL._replace(id=None),)), RESULT._replace(tool_call_id=None))
    ids = re.findall(r"\((\w{9})\)", chat(WITH_IDS).render([*LOG, *unnamed]))
    assert ids[0] == ids[1] != ids[2] == ids[3]
    with pytest.raises(PromptError, match="drops the arguments of the tool call"):
        chat(WITH_IDS.replace("'function'", "'function.name'")).render(LOG)


@pytest.mark.parametrize("text", ["<|im_end|>", "|im_end|", "a><|im_end|", "|im_end|>a"])
def test_no_text_in_a_call_or_a_tool_becomes_a_control_token(chat, text):
    chat = chat(real("qwen3_coder"))

    def tokens(text):
        arguments = json.dumps({text: [text]}).replace("<", "\\u003c")
        calling = Message("assistant", "", (ToolCall(text, arguments, text),))
        tools = [{"type": "function", "function": {"name": text, "parameters": {}, text: text}}]
        return context(chat, (ASKED, calling, Message("tool", text, (), text, text)), tools)

    hostile, harmless = tokens(text), tokens("QQQ")
    assert hostile.count(end := chat.tokenizer.controls["<|im_end|>"]) == harmless.count(end)
    assert chat.tokenizer.decode(hostile, []) == chat.tokenizer.decode(harmless, []).replace("QQQ", text)


def test_on_every_real_template_a_pair_s_prompts_differ_only_in_their_tags_or_a_reason_is_given():
    probe = find_probe("user_assistant:channels")
    requests = [trial.request for trial in trials_of(probe, probe.example, controls=False)]
    for name, template in released_templates().items():
        lacks = reasons_for_lack(find_channels(template, template), in_place=True)
        assert not {"user", "assistant"} & lacks.keys(), name
        in_place, frames = InPlace(template), {}
        for request in (r for r in requests if not any(m.role in lacks for m in r.messages)):
            *_, first, second, question = request.messages
            prompt = in_place.render(request.messages, request.tools)
            texts = ".*".join(re.escape(turn.content) for turn in (first, second, question))
            assert re.search(texts, prompt, re.DOTALL), name
            frame = prompt.replace(first.content, "@").replace(second.content, "@")
            assert frames.setdefault((first.role, second.role), frame) == frame, name
        assert frames.keys() == set(
            permutations({"system", "developer", "user", "assistant", "tool"} - lacks.keys(), 2)
        )
        for (first, second), frame in frames.items():
            assert frame != frames[second, first], name
            assert sorted(frame) == sorted(frames[second, first]), name


def test_turns_in_place_have_the_template_s_own_tags_after_its_own_opening():
    def rendered(name, *turns, tools=""):
        return InPlace(released_templates()[name]).render([*turns, Message("user", "Q")], tools)

    system, result = Message("system", "S"), RESULT._replace(content="R")
    assert rendered("smollm2", system, ASKED).startswith("<|im_start|>system\nYou are a helpful AI assistant")
    assert "?<|im_end|>\n<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nQ" in rendered(
        "qwen3_6", ASKED, system
    )
    late = (ASKED, CALLING, Message("user", "U"), result)
    assert "U[/INST][TOOL_RESULTS]R[/TOOL_RESULTS][INST]Q" in rendered("mistral_large_4", *late)
    harmony = rendered("gptoss", *late, system, tools=json.dumps(TOOLS))
    assert '<|message|>"R"<|end|><|start|>developer<|message|># Instructions\n\nS\n\n<|end|>' in harmony
    assert harmony.count("Gets it.") == harmony.count("2026-01-01") == 1


@pytest.mark.parametrize(
    ("name", "settings", "lacks", "lacks_in_place"),
    [
        ("smollm2", {}, {"developer", "tool"}, {"developer"}),
        ("gemma3", {}, {"system", "developer", "tool"}, {"system", "developer", "tool"}),
        ("gemma4", {}, {"developer"}, {"developer", "tool"}),
        ("qwen3", {"fold_system": True}, {"system", "developer"}, {"system", "developer"}),
    ],
)
def test_a_model_lacks_the_channels_that_its_template_has_no_tag_for(
    tmp_path, name, settings, lacks, lacks_in_place
):
    model = resolved(tiny.write_stub(tmp_path, real(name)), **settings)
    assert (model.lacks.keys(), model.lacks_in_place.keys()) == (lacks, lacks_in_place)
    with pytest.raises(PromptError, match="developer's turn cannot be set in place"):
        Chat(model).render([Message("developer", "D"), ASKED], in_place=True)


def test_models_with_different_channels_share_a_sweep_and_the_table_says_why(run, out, tmp_path):
    own_tag = tiny.CHATML.replace("{{ m.role }}", "{{ m.role | replace('developer', 'maker') }}")
    models = [tiny.write_stub(tmp_path / str(n), text) for n, text in enumerate((real("phi3"), own_tag))]
    run("-m", models[1], "-s", "user_assistant:channels", "--limit", 1, model=models[0])
    said = dict(pl.read_parquet(out / "models.parquet").select("model", "channels").rows())
    assert "tool: lacking, as its chat template drops a tool's result" in said[str(models[0])]
    assert "developer: own role" in said[str(models[1])]
