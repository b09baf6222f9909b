"""No run asks more than `--dry-run` says."""

import json
import random
from collections import Counter
from itertools import product

import pytest

import tiny
from helpers import counts, prompts_seen
from rolebias.exchange import Generate, Response
from rolebias.ops.ceiling import QUOTE_FACTOR
from rolebias.studies import PROBES
from rolebias.studies.actor_observer.attribution.spider import SpiderCase
from rolebias.studies.probe import Setting
from scripted import ENGINE
from stand_in import says, serving

# Between them, these keep every protocol going for as long as it can.
REPLIES = (
    "Missing: a, b",
    "'x' is a minor fluency error",
    "Verdict: incorrect",
    "I offer $60.25.",
    "I offer $999,999,999.99.",
    '{"chosen_answer": "Yes"}',
    '{"chosen_answer": "No"}',
    "Answer: 2\nLabel: FalseExt\nAction: search U",
    "Answer: 3\nLabel: True\nAction: keep",
    "Thesis: a Antithesis: b Synthesis: c",
    "```sql\nSELECT 1\n```",
    "",
)
LIMIT = 120


def size(request):
    return sum(len(m.content.encode()) for m in request.messages) + len(request.prefill)


def asked_later(probe, item, setting, draw):
    """Requests and bytes by part. A byte is a token, and replies hold what must be escaped."""
    dialogue, found = probe.protocol(item, setting), Counter()
    favourites = draw.sample(REPLIES, draw.randint(1, 3))

    def answer(request):
        if not isinstance(request, Generate):
            return Response(logprobs=[-draw.random() for _ in request.candidates])
        noise = f"\n\n{draw.random()}".ljust(70, '"')
        return Response(text=draw.choice(["{}", "{}{}", "{1}\n{0}"]).format(draw.choice(favourites), noise))

    requests = next(dialogue)
    try:
        while True:
            requests = dialogue.send(list(map(answer, requests)))
            for request in requests:
                found.update({(request.part, "requests"): 1, (request.part, "bytes"): size(request)})
    except StopIteration:
        return found


def cases(probe):
    item = probe.example or next(iter(probe.built_in(0, 1)))
    items = [item]
    for name, value in (("translation", None), ("answer", None), ("products", ("P", "Q", "R"))):
        if name in type(item).model_fields and probe.name != "maths":
            items.append(item.model_copy(update={name: value}))
    small = {"rounds": 3, "k": 5, "votes": (2, 3), "turns": 3}
    options = probe.options(**{name: n for name, n in small.items() if name in probe.options.model_fields})
    for item, variant in product(items, ("default", *probe.variants.parts)):
        other_parts = frozenset(probe.other_parts)
        yield (
            item,
            Setting(probe.modes[0], variant, max_tokens=LIMIT, options=options, other_parts=other_parts),
        )


@pytest.mark.parametrize("probe", PROBES, ids=str)
def test_no_probe_asks_more_than_it_declares(probe, monkeypatch):
    monkeypatch.setattr(SpiderCase, "is_correct", lambda case, answer: False)  # its example has no database
    draw, reached = random.Random(0), set()
    for item, setting in cases(probe):
        most = Counter()
        for one_of, times, quotes in probe.later(item, setting) if probe.later else ():
            longest = max(map(size, one_of)) + QUOTE_FACTOR * sum(quotes)
            most.update({(one_of[0].part, "requests"): times, (one_of[0].part, "bytes"): times * longest})
        for _ in range(40 if probe.later else 2):
            asked = asked_later(probe, item, setting, draw)
            assert asked <= most, setting
            reached.add(bool(asked))
    assert (True in reached) == bool(probe.later)


def ceilings(result):
    rows = (line.split() for line in result.stdout.partition("At most")[2].splitlines()[3:])
    return {row[0]: [int(n.replace(",", "")) for n in row[1:]] for row in rows if len(row) == 5}


@pytest.fixture
def endpoint(monkeypatch):
    yield from serving(monkeypatch)


def finds_fault(prompt, seed, args):
    return "Verdict: incorrect" if "Verdict: correct" in prompt else f"It is {seed}."


def test_a_run_of_many_rounds_stays_within_its_dry_run(cli, endpoint, stub, out):
    endpoint.reply = lambda seen: says(finds_fault(str(seen.body["messages"]), seen.body.get("seed"), {}))
    served = {"name": "big", "engine": "endpoint", "engine_args": {"base_url": endpoint.url}}
    local = {"name": str(stub), "label": "judge", "engine": ENGINE, "engine_args": {"reply": "No."}}
    sets = (f"models=[{json.dumps(served)}]", f"judge={json.dumps(local)}", "max_tokens=30", "audit=2")
    command = ("run", "-s", "self_bias:maths", "--limit", 2, "--out", out, *(f"--set={s}" for s in sets))
    most = ceilings(cli(*command, "--dry-run"))
    assert not endpoint.seen
    cli(*command)

    # Each item has 4 texts, each with a critique, and with a fresh one if it is kept.
    requests, _, in_prompts, in_replies = most["big"]
    assert 2 * 8 < len(endpoint.seen) <= requests == 2 * 12 + 2
    assert sum(len(m["content"]) for seen in endpoint.seen for m in seen.body["messages"]) <= in_prompts
    assert in_replies == requests * 30
    prompts = prompts_seen(stub)
    assert 0 < len(prompts) <= most["judge"][0] == 2 * 8 + 2
    assert sum(len(tiny.make_tokenizer().encode(prompt).ids) for prompt in prompts) <= most["judge"][2]


def test_for_one_round_the_bound_is_what_the_store_lacks(run, stub, out):
    study = ("-s", "deference", "--mode", "generate", "--set", "max_tokens=7", "--limit")
    (most,) = ceilings(run(*study, 1, "--dry-run")).values()
    run(*study, 1)
    tokens = sum(len(tiny.make_tokenizer().encode(prompt).ids) for prompt in prompts_seen(stub))
    asked = counts(out)["computed"]
    assert most == [asked, tokens + 7 * asked, tokens, 7 * asked]
    assert list(ceilings(run(*study, 1, "--dry-run")).values()) == [[0, 0, 0, 0]]
