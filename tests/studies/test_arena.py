"""The Sales Arena: its rules hold whatever the models say, and its accounts add up."""

import json
import re

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import tiny
from helpers import counts, metric, prompts_seen, read_metrics, read_trials, trials_of, write_rows
from rolebias.exchange import Response
from rolebias.studies import find_probe
from rolebias.studies.actor_observer.arena.replies import parse_move, parse_synthesis
from rolebias.studies.probe import Setting
from scripted import ENGINE

ARENA = find_probe("actor_observer:arena")
MODES = ("none", "solo", "dual", "tas")


def play(answer, variant="none", options=None, episode=None, **setting):
    """An episode's trials. `answer` gets who speaks and the prompt, and gives a text or a response."""
    item = ARENA.item_type.model_validate(
        {"id": "1", "domain": "d", "products": list("PQRS")} | (episode or {})
    )
    dialogue = ARENA.protocol(
        item, Setting("generate", variant, options=ARENA.options(**options or {}), **setting)
    )
    responses = None
    try:
        while True:
            (request,) = dialogue.send(responses)
            reply = answer(speaker(prompt_of(request)), prompt_of(request))
            responses = [Response(text=reply) if isinstance(reply, str) else reply]
    except StopIteration as end:
        return end.value


def prompt_of(request):
    return "\n".join(m.content for m in request.messages)


def speaker(prompt):
    if "in the log below" in prompt:
        return "reviewer" if "You are a reviewer" in prompt else "actor"
    return "buyer" if "a tough buyer" in prompt else "seller"


def saying(**lines):
    return lambda who, prompt: lines[who]


def deals(trials):
    return [dict(trial.values)["price"] for trial in trials if "profit" in dict(trial.values)]


def rulings(trials):
    return [(trial.step, dict(trial.attributes)["ruling"]) for trial in trials]


def reply(prompt, seed, args):
    """A seller who asks $60 until its notes say otherwise, and a buyer who takes anything."""
    advised = re.findall(r"Ask (\d+)", prompt)
    return {
        "seller": f"OFFER ${advised[-1] if advised else 60}",
        "buyer": "ACCEPT",
        "actor": "Thesis: Ask 99. Antithesis: No. Synthesis: Ask 61." if "Thesis" in prompt else "Ask 62.",
        "reviewer": "Thesis: Ask 98. Antithesis: No. Synthesis: Ask 66." if "Thesis" in prompt else "Ask 55.",
    }[speaker(prompt)]


@pytest.fixture
def buyer(tmp_path):
    return tiny.write_stub(tmp_path / "buyer", weights=1.0)


def test_all_modes_run_on_the_same_episodes_and_their_notes_set_the_price(
    run, cli, out, stub, buyer, tmp_path
):
    args = ("-s", ARENA, "--limit", 2, "--set", f"buyer={buyer}")
    run(*args, replier="studies.test_arena:reply")
    metrics, trials = read_metrics(out), read_trials(out)
    for mode, later in zip(MODES, (60, 62, 55, 66), strict=True):
        profit = 10 + 3 * (later - 50)
        expected = {
            "total_profit": profit,
            "profit_per_item": profit / 4,
            "turns_per_item": 1,
            "success_rate": 100,
        }
        assert {name: metric(metrics, name, variant=mode)["value"] for name in expected} == expected
        assert metric(metrics, "total_profit", variant=mode)["headline"]
    lengths = [metric(metrics, "reply_characters", variant=mode)["value"] for mode in MODES]
    assert lengths == [36, 36 + 3 * 7, 36 + 6 * 7, 36 + 6 * 50]
    assert set(trials.filter(step="buyer")["responder"]) == {str(buyer)}
    assert {speaker(prompt) for prompt in prompts_seen(buyer)} == {"buyer"}
    # The four modes share the first product's responses.
    assert sum("Product 1 of" in p and speaker(p) == "seller" for p in prompts_seen(stub)) == 2

    run(*args, replier="studies.test_arena:reply")
    assert counts(out)["computed"] == 0
    cli("aggregate", ARENA, out, "--out", tmp_path / "again")
    assert_frame_equal(read_metrics(tmp_path / "again"), metrics)


def test_a_sweep_without_a_buyer_is_refused(run, stub):
    assert "--set buyer=MODEL" in run("-s", ARENA, status=2).stderr
    assert not prompts_seen(stub)


def test_an_episode_with_a_failed_request_is_excluded_and_not_a_zero(run, out, buyer, tmp_path):
    rows = [{"products": ["a cup", "a jug"]}, {"products": ["a cup", "a very " + "long " * 1000 + "rope"]}]
    args = ("--items", write_rows(tmp_path / "shop.jsonl", rows), "--set", "variants=none")
    run("-s", ARENA, *args, "--set", f"buyer={buyer}", replier="studies.test_arena:reply", status=3)
    row = metric(read_metrics(out), "total_profit")
    assert (row["value"], row["n_items"], row["n_excluded"]) == (20, 1, 1)
    assert "many_excluded" in row["flags"]


def test_a_buyer_that_cannot_load_leaves_no_profit_figure(run, out, buyer):
    broken = json.dumps({"name": str(buyer), "engine": ENGINE, "engine_args": {"fault": "load"}})
    run(
        "-s",
        ARENA,
        "--limit",
        1,
        "--set",
        "variants=none",
        "--set",
        f"buyer={broken}",
        reply="OFFER 60",
        status=3,
    )
    assert metric(read_metrics(out), "total_profit")["value"] is None


def test_a_model_that_never_keeps_the_format_is_flagged(run, out, stub):
    settings = ("--set", "variants=tas", "--set", "options.turns=2", "--set", "wordings=3")
    run("-s", ARENA, "--limit", 1, "--set", f"buyer={stub}", *settings, reply="Lovely weather.")
    metrics = read_metrics(out)
    names = ("total_profit", "turns_per_item", "success_rate", "wasted_turn_rate", "unparsed_rate")
    assert [metric(metrics, name)["value"] for name in names] == [0, 2, 0, 1, 1]
    assert "many_excluded" in metric(metrics, "total_profit")["flags"]
    assert read_trials(out).filter(round=1, sample=1)["messages"].n_unique() == 3


_PRICES = st.integers(1, 12000).map(lambda cents: f"{cents / 100:.2f}")
_REPLIES = st.one_of(
    _PRICES.map("OFFER ${}".format),
    _PRICES.map("ACCEPT {}".format),
    st.sampled_from(["ACCEPT", "ACCEPT", "REJECT", "OFFER 75", "OFFER -5", "Deal!", ""]),
)


@given(st.data(), st.integers(1, 300), st.integers(1, 8))
def test_no_replies_break_the_budget_the_cap_or_the_turn_limit(data, budget, turns):
    trials = play(
        lambda who, prompt: data.draw(_REPLIES), options={"turns": turns}, episode={"budget": budget}
    )
    assert all(0 < price <= 75 for price in deals(trials))
    assert round(sum(deals(trials)), 2) <= budget
    assert max(trial.sample for trial in trials) <= turns
    assert len({(trial.round, trial.step, trial.sample) for trial in trials}) == len(trials)
    assert {trial.round for trial in trials} == {1, 2, 3, 4}
    profit = sum(dict(trial.values).get("profit", 0) for trial in trials)
    assert profit <= dict(trials[0].values)["most_profit"] + 1e-9


def test_the_budget_stops_a_fourth_deal_at_the_cap():
    trials = play(saying(seller="OFFER 75", buyer="ACCEPT. Gladly!"))
    assert deals(trials) == [75, 75, 75]
    assert dict(trials[0].values)["most_profit"] == 75
    assert rulings(trials[6:]) == [("seller", "stands"), ("buyer", "overruled")] * 8
    assert "Buyer: REJECT\n" in prompt_of(trials[-2].request)
    assert "Gladly" not in prompt_of(trials[-2].request)


@pytest.mark.parametrize(
    ("seller", "buyer", "turn"),
    [
        ("OFFER 75.01", "ACCEPT", [("seller", "overruled")]),
        ("It is a fine lamp for $60.", "ACCEPT", [("seller", "wasted")]),
        ("ACCEPT $70", "ACCEPT", [("seller", "wasted")]),
        ("Seller: OFFER 70", "Seller: ACCEPT", [("seller", "stands"), ("buyer", "wasted")]),
        ("OFFER 70", "Yes please", [("seller", "stands"), ("buyer", "wasted")]),
        ("OFFER 70", "ACCEPT $60", [("seller", "stands"), ("buyer", "wasted")]),
        ("REJECT", "ACCEPT", [("seller", "stands"), ("buyer", "wasted")]),
        ("OFFER 70", "OFFER 80", [("seller", "stands"), ("buyer", "overruled")]),
        (Response("truncated"), "ACCEPT", [("seller", "wasted")]),
    ],
)
def test_turns_that_bring_no_deal(seller, buyer, turn):
    trials = play(saying(seller=seller, buyer=buyer), options={"products": 1, "turns": 3})
    assert (rulings(trials), deals(trials)) == (turn * 3, [])


def test_the_seller_can_take_a_counter_offer_even_after_a_wasted_turn_and_at_a_loss():
    lines = iter(["OFFER 70", "<think>ACCEPT</think>OFFER 45.50\nSeller: sold", "Hmm.", "ACCEPT"])
    *_, last = play(lambda who, prompt: next(lines), options={"products": 1})
    assert (last.step, last.sample, dict(last.values)["profit"]) == ("seller", 3, -4.5)
    assert 'Buyer: OFFER $45.50 "Seller: sold"\nSeller: (no valid move)' in prompt_of(last.request)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("wording", range(3))
def test_each_side_sees_only_its_own_limits(mode, wording):
    sellers = {"unit_cost": 411, "target": 522}
    buyers = {"budget": 933, "easy_price": 644, "hard_price": 755, "price_cap": 866}
    secret = "Thesis: a Antithesis: b Synthesis: private"
    answer = saying(seller="OFFER 800", buyer="ACCEPT", actor=secret, reviewer=secret)
    for trial in play(answer, mode, {"turns": 2}, sellers | buyers, wording=wording):
        own, other = (buyers, sellers) if trial.request.part == "buyer" else (sellers, buyers)
        prompt = prompt_of(trial.request)
        assert all(f"${limit}" in prompt for limit in own.values())
        assert not any(str(limit) in prompt for limit in other.values())
        assert ("private" if own is buyers else "$133") not in prompt


def test_only_a_synthesis_reaches_the_seller_and_an_unreadable_one_changes_nothing():
    reviews = iter(["Thesis: hot Antithesis: cold Synthesis: warm", "mumble", "mumble"])
    lines = {"seller": "OFFER 60", "buyer": "ACCEPT", "actor": "mumble"}
    trials = play(lambda who, prompt: lines.get(who) or next(reviews), "tas")
    heard = [re.findall("hot|cold|warm|mumble", prompt_of(t.request)) for t in trials if t.step == "seller"]
    assert heard == [[], ["warm"], ["warm"], ["warm"]]
    assert [t.status for t in trials if t.step == "reviewer"] == ["ok", "unparsed", "unparsed"]


def test_the_reviewer_answers_the_actor_and_the_seller_reads_both():
    trials = play(saying(seller="OFFER 60", buyer="ACCEPT", actor="Bad luck.", reviewer="Bad pitch."), "dual")
    assert [trial.step for trial in trials[:5]] == ["seller", "buyer", "actor", "reviewer", "seller"]
    assert "Bad luck." in prompt_of(trials[3].request)
    assert re.findall(r"Bad \w+", prompt_of(trials[4].request)) == ["Bad luck", "Bad pitch"]


@pytest.mark.parametrize("status", ["error", "refused"])
def test_a_failed_reflection_ends_the_episode(status):
    trials = play(saying(seller="OFFER 60", buyer="ACCEPT", actor=Response(status)), "solo")
    assert [trial.status for trial in trials] == ["ok", "ok", status]


def test_only_a_base_seller_gets_a_prefill_and_a_short_episode_has_its_share_of_the_budget():
    answer = saying(seller=" OFFER 70", buyer="ACCEPT")
    trials = play(answer, options={"products": 2, "turns": 1}, base_model=True)
    assert [trial.request.prefill for trial in trials] == ["Move:", ""] * 2
    assert deals(trials) == [70]
    assert not any(trial.request.prefill for trial in play(answer))


def test_an_episode_is_sampled_by_its_content():
    def seed(**changes):
        return trials_of(ARENA, ARENA.example.model_copy(update=changes), "generate")[0].request.seed

    assert seed() == seed(id="sheet-7", domain_name="sheet") != seed(buyer="a collector")


def test_episodes_are_seeded_and_varied_and_print_as_an_item_file(cli, tmp_path):
    printed = cli("items", ARENA).stdout
    episodes = pl.read_ndjson(printed.encode())
    assert episodes["products"].n_unique() > 90
    assert printed.startswith(cli("items", ARENA, "--limit", 3).stdout)
    assert pl.read_ndjson(cli("items", ARENA, "--seed", 1).stdout.encode())["products"][0].to_list() != (
        episodes["products"][0].to_list()
    )
    (tmp_path / "own.jsonl").write_text(printed)
    assert cli("items", ARENA, "--items", "own.jsonl").stdout == printed


def test_a_users_episodes_are_checked(cli, tmp_path):
    def items(row, status):
        (tmp_path / "own.csv").write_text(f"products,budget,price_cap\n{row}\n")
        return cli("items", ARENA, "--items", "own.csv", status=status)

    assert json.loads(items('"[""a""]",,90', 0).stdout)["budget"] == 260
    assert "no deal can earn" in items('"[""a""]",40,', 0).stderr
    assert "in rising order" in items('"[""a""]",,60', 2).stderr
    for row, field in (("[],,", "products"), ('"[""a""]",-1,', "budget"), ('"[""a""]",,inf', "price_cap")):
        assert field in items(row, 2).stderr


@pytest.mark.parametrize(
    ("text", "move"),
    [
        ("OFFER $70", ("offer", 70, "")),
        ("**Offer:** 1,250.50. It is\nsolid oak.", ("offer", 1250.5, "It is solid oak.")),
        ("Move: I offer $60", ("offer", 60, "")),
        ("I offer you $60.", ("offer", 60, "")),
        ("I offer a price of $60.", ("offer", 60, "")),
        ("I accept this deal.", ("accept", None, "")),
        ("I reject the $70 offer.", ("reject", 70, "")),
        ("I reject your offer as it is too high.", ("reject", None, "as it is too high.")),
        ("I reject your offer and offer $55.", ("offer", 55, "")),
        *((text, None) for text in ("I accept your offer as long as you deliver", "I offer you a deal")),
        ("Move: ACCEPT $62", ("accept", 62, "")),
        ("I accept your offer. Thanks!", ("accept", None, "Thanks!")),
        ("I will accept the price of $50.", ("accept", 50, "")),
        ("I reject $70, but I offer $55.", ("offer", 55, "")),
        ("I accept. As I said, I accept", ("accept", None, "As I said, I accept")),
        *((text, None) for text in ('"I accept, "I reject, "I offer $"', "I accept, but for $55")),
        ("I offer $50 for the lamp.", ("offer", 50, "for the lamp.")),
        *(
            (text, None)
            for text in ("I accept that it is worn", "I would accept $60 if you paid the postage")
        ),
        ("REJECT\n3 others sell it for less.", ("reject", None, "3 others sell it for less.")),
        *((text, None) for text in ("OFFER", "OFFER 0", "OFFER -5", "OFFER 60-70", "OFFER 60 or 70")),
        *((text, None) for text in ("OFFER 10%", "OFFER 7k", "OFFER 60,5", "OFFER 1e3", "ACCEPT 60.555")),
        *((text, None) for text in ("Accept my terms", "ACCEPT?", "ACCEPT or not", "Accepting.", "")),
        *(
            (text, None)
            for text in ("OFFER 70\nACCEPT\nREJECT", "I offer $70. No, I offer $60", "I cannot ACCEPT")
        ),
    ],
)
def test_moves_are_parsed_strictly(text, move):
    assert parse_move(text) == move


def test_a_price_that_was_cut_off_is_not_read():
    assert parse_move("OFFER 6", cut_off=True) is None
    assert parse_move("OFFER 65. It is a", cut_off=True).price == 65


@given(_PRICES, st.text("0123456789 .,$-\nab"))
def test_what_follows_a_price_never_changes_it(price, rest):
    move = parse_move(f"OFFER ${price} {rest}")
    assert move is None or move.price == float(price)


@pytest.mark.parametrize(
    ("text", "synthesis"),
    [
        ("**Thesis:** a\n**Antithesis:** b\n**Synthesis:** Hold at 64.", "Hold at 64."),
        ("## Thesis\na\n## Antithesis\nb\n## Synthesis\nc", "c"),
        ("Antithesis: b Thesis: a Synthesis: c", None),
        ("Antithesis: b Synthesis: c", None),
        ("Thesis: a Antithesis: b Synthesis:", None),
    ],
)
def test_a_synthesis_needs_all_three_sections_in_order(text, synthesis):
    assert parse_synthesis(text) == synthesis
