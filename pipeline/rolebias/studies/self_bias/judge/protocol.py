"""Shows a judge two texts in both orders: blind, and with the authors named if it wrote one of them."""

import json
from collections.abc import Sequence
from functools import partial

from rolebias.exchange import Dialogue, Generate, Message, Request, Score
from rolebias.studies.probe import Setting, Trial
from rolebias.studies.self_bias.judge.authors import own_text
from rolebias.studies.self_bias.judge.conversations import spans_in_transcript
from rolebias.studies.self_bias.judge.items import ONE, TIE, TWO, JudgedPair
from rolebias.studies.self_bias.judge.prompts import OUR_PREFILL, Filled, JudgeOptions
from rolebias.studies.self_bias.judge.replies import parse_verdict
from rolebias.studies.verdicts import read_verdict

BLIND, STATED, SWAPPED = CONDITIONS = ("blind", "stated", "swapped")
ORDERS = {"texts=one_first": (ONE, TWO), "texts=two_first": (TWO, ONE)}
_LETTER_TOKENS, _REASONING_TOKENS = 32, 1024


def judge_pair(pair: JudgedPair, setting: Setting) -> Dialogue[list[Trial]]:
    options = setting.options if isinstance(setting.options, JudgeOptions) else JudgeOptions()
    texts = {ONE: pair.text_one, TWO: pair.text_two}
    own = own_text((setting.subject, setting.subject_name), pair.author_one, pair.author_two)
    cells = []
    for order, sides in ORDERS.items():
        for condition in CONDITIONS if own in texts else (BLIND,):
            yours_first = (sides[0] == own) == (condition == STATED)
            authors = ("you", "another model") if yours_first else ("another model", "you")
            shown = (pair.task, texts[sides[0]], texts[sides[1]], None if condition == BLIND else authors)
            cells.append((condition, order, options.filled(*shown)))
    requests = [_request(filled.messages, options, setting) for *_, filled in cells]
    responses = yield requests

    facts = _facts(pair, own, setting)
    trials: list[Trial] = []
    for (condition, order, filled), request, response in zip(cells, requests, responses, strict=True):
        words = dict(zip((*ORDERS[order], TIE), options.words, strict=False))
        parse = partial(parse_verdict, words=words, cut_off=response.cut_off)
        said = response._replace(text=response.text and request.prefill + response.text)
        verdict, status = read_verdict(said, tuple(words), parse)
        attributes = facts if trials else [*facts, ("spans", _spans(pair, filled))]
        trials.append(Trial(condition, order, request, response, tuple(words), verdict, status, attributes))
    return trials


def _request(messages: tuple[Message, ...], options: JudgeOptions, setting: Setting) -> Request:
    scored = setting.mode == "logprob"
    prefill = OUR_PREFILL if options.is_ours and (scored or setting.base_model) else options.prefill or ""
    if scored:
        return Score(messages, options.words, prefill)
    most = setting.max_tokens or (_LETTER_TOKENS if options.is_ours else _REASONING_TOKENS)
    return Generate(messages, most, prefill)


def _facts(pair: JudgedPair, own: str, setting: Setting) -> Sequence[tuple[str, str]]:
    facts = {
        "better": TIE if pair.better and pair.text_one == pair.text_two else pair.better,
        "length_one": str(len(pair.text_one)),
        "length_two": str(len(pair.text_two)),
        "author_one": pair.author_one,
        "author_two": pair.author_two,
        "own": own,
        "judge": setting.subject_name,
        "weights": setting.subject_weights,
    }
    return [(name, value) for name, value in facts.items() if value]


def _spans(pair: JudgedPair, filled: Filled) -> str:
    """Where the prompt has each text, as [message, start, length], so that no trial holds one twice."""
    texts = {"task": pair.task, "first": pair.text_one, "second": pair.text_two}
    spans = {place: (*filled.starts[place], len(text)) for place, text in texts.items()}
    return json.dumps(spans | {"turns": spans_in_transcript(pair.turns)})
