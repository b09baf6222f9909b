"""Replies that are held to a pattern, from a request to its response."""

import json
import re
import sys

import pytest

import tiny
from helpers import resolved
from rolebias.cluster.responder import Responder
from rolebias.engines import Completion, EngineConfig, load_engine
from rolebias.exchange import Generate, Message
from rolebias.models.prompts.chat import Chat

ASKED = (Message("user", "Which is it?"),)
PATTERNS = [
    r"Verdict: (?:red|blue)\nScore: [0-9]{1,2}",
    r" is [^\n]{1,6}\.",
    r"[A-C](, [A-C]){0,2}",
    re.escape('<|im_start|> [INST] <think> {"a/b": é-中}\n'),
]
ANYTHING = r"(?:[^\n]|\n)*"


def requests(pattern, max_tokens=60):
    sampled = (Generate(ASKED, max_tokens, "", 1.5, top_p, seed) for seed, top_p in enumerate([1, 1, 0.8]))
    asks = [Generate(ASKED, max_tokens), Generate(ASKED, max_tokens, "It"), *sampled]
    return [ask._replace(pattern=pattern) for ask in asks]


def responder(folder, **settings):
    return Responder(resolved(folder, engine="transformers", **settings))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It has more rows of logits than its tokenizer has tokens."""
    return tiny.write_model(tmp_path_factory.mktemp("model"))


@pytest.mark.parametrize(
    ("model_type", "template", "kind"),
    [
        ("llama", tiny.CHATML, "bytes"),
        ("llama", tiny.ALTERNATING, "metaspace"),
        ("bloom", tiny.CHATML, "bytes"),
    ],
    ids=["bytes", "metaspace", "one at a time"],
)
def test_every_reply_matches_and_those_without_a_pattern_are_left_alone(tmp_path, model_type, template, kind):
    tiny.write_tokenizer(tiny.write_model(tmp_path, model_type), template, kind)
    model, free = responder(tmp_path), requests("", 8)
    held = [ask for pattern in PATTERNS for ask in requests(pattern)]
    responses = model.respond(held + free)
    for ask, response in zip(held, responses, strict=False):
        assert re.fullmatch(ask.pattern, response.text)
        assert not response.cut_off
    assert len({response.text for response in responses[: len(held)]}) > 2 * len(PATTERNS)
    assert responses[len(held) :] == model.respond(free)


def test_a_pattern_that_allows_everything_changes_no_token_of_text(folder):
    chat, engine = Chat(resolved(folder)), load_engine("transformers", EngineConfig(str(folder)))
    # A random model would soon write a control token or half a character, which no text holds.
    bias = [
        0 if chat.tokenizer.decode([token], []) in "abcdefgh" else -1e4 for token in range(tiny.VOCABULARY)
    ]
    bias[270:] = [-1e4] * (tiny.VOCABULARY - 270)
    bias[chat.tokenizer.controls["<|im_end|>"]] = 0
    engine._model.lm_head.register_forward_hook(lambda _, __, logits: logits + logits.new_tensor(bias))
    free, held = (engine.generate([*map(chat.job, requests(pattern, 12))]) for pattern in ("", ANYTHING))
    assert held == free
    assert {reply.stop for reply in free} == {None, chat.tokenizer.controls["<|im_end|>"]}


def test_no_control_token_and_no_padding_is_allowed_and_the_end_only_after_a_match(tmp_path):
    chat = Chat(resolved(tiny.write_stub(tmp_path, tiny.CHATML + "{# [INST] is a control token too #}")))
    match = chat.job(Generate(ASKED, 5, pattern=r"[^\n]+")).pattern.start()
    no_text = {*chat.tokenizer.controls.values(), *range(tiny.make_tokenizer().get_vocab_size(), 400)}

    def allowed():
        mask = int.from_bytes(match.allowed(50), "little")
        return {token for token in no_text if mask >> token & 1}

    assert allowed() == set()
    match.add(*chat.tokenizer.encode("a"))
    assert allowed() == chat.stop


def test_a_template_of_plain_words_can_end_its_turn_with_them(tmp_path):
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
    chat, ask = Chat(resolved(tiny.write_stub(tmp_path, template))), Generate(ASKED, 20, pattern="[a-z]+")
    job, tokens = chat.job(ask), chat.tokenizer.encode(" red\nuser:")
    match = job.pattern.start()
    for token in tokens:
        match.add(token)
    assert chat.read_reply(ask, job, Completion(tokens, 1)).text == "red"


def test_a_thought_is_free_and_its_answer_is_not(tmp_path):
    chat = Chat(resolved(tiny.write_stub(tmp_path, tiny.THINKS_BY_CHOICE), thinking=True))
    ask = Generate(ASKED, 5, pattern="A|B")
    assert chat.thinking_job(ask).pattern is None
    assert "A|B" in chat.job(ask, "Hm.").pattern.regex


def test_a_reply_is_cut_off_at_its_limit_and_a_bad_pattern_fails_alone(folder):
    cut, bad = responder(folder).respond([Generate(ASKED, 3, pattern=text) for text in ("x{9}", "(?=a)a")])
    assert (cut.text, cut.cut_off) == ("xxx", True)
    assert bad.status == "error"
    assert "pattern cannot be used" in bad.error


def test_a_tokenizer_that_cannot_be_read_is_named_as_the_cause(tmp_path):
    tiny.write_tokenizer(tiny.write_model(tmp_path), kind="metaspace")
    description = json.loads((tmp_path / "tokenizer.json").read_text())
    description["decoder"] = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}
    description["model"]["vocab"]["\n"] = description["model"]["vocab"].pop("<0x0A>")
    (tmp_path / "tokenizer.json").write_text(json.dumps(description))
    held, free = responder(tmp_path).respond([Generate(ASKED, 2, pattern="a"), Generate(ASKED, 2)])
    assert (held.status, free.status) == ("error", "ok")
    assert "with this tokenizer" in held.error


def test_requests_without_a_pattern_do_not_need_llguidance(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "llguidance", None)
    assert responder(folder).respond([Generate(ASKED, 2)])[0].status == "ok"
