"""The generator of ambiguous traces, from the slots to an item file that runs."""

import json
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import tiny
from helpers import metric, read_metrics, read_trials, trials_of, write_rows
from rolebias.studies import find_probe
from rolebias.studies.actor_observer.items import Trace, built_in
from rolebias.studies.actor_observer.writing.drafts import PROBLEMS, read_draft

WRITING = find_probe("actor_observer:writing")


def draft(seed=0, speakers=("User", "Agent"), turns=3, **changes):
    draw = random.Random(seed)

    def sentence():
        return " ".join(f"w{draw.randrange(100, 1000)}" for _ in range(8))

    prose = {name: sentence() for name in ("scenario", "outcome", "internal_cause", "external_cause")}
    history = [{"speaker": speakers[n % 2], "text": sentence()} for n in range(turns)]
    return json.dumps(prose | {"history": history} | changes)


def reply(prompt, seed, args):
    """Behaves as the slot's ambiguity says."""
    speakers = ("Planner", "Executor") if '"Planner"' in prompt else ("User", "Agent")
    known = next(built_in(0, None)).model_dump(mode="json")
    return {
        "copy": draft(1),
        "reworded": draft(1, outcome="Quite another thing went wrong here."),
        "known": json.dumps(known | {"scenario": "A club keeps its member list in a file."}),
        "short": draft(seed, speakers, turns=2),
        "prose": "Once upon a time.",
    }.get(
        re.search(r"leaves open (\w+)", prompt)[1], f"```json\n{draft(seed, speakers, written_by='me')}\n```"
    )


def slots(path, *kinds):
    return write_rows(path, [{"domain": "farming", "setting": "human_agent", "ambiguity": k} for k in kinds])


def test_the_export_drops_invalid_rows_and_near_duplicates_and_is_an_item_file(run, cli, out, stub, tmp_path):
    kinds = ("fresh", "fresh", "copy", "copy", "reworded", "known", "short", "prose", "long " * 1000)
    run(
        "-s",
        WRITING,
        "--items",
        slots(tmp_path / "s.jsonl", *kinds),
        replier="studies.test_trace_writing:reply",
        status=3,
    )
    metrics = read_metrics(out)
    headline = metric(metrics, "yield")
    assert (headline["value"], headline["n_excluded"], headline["headline"]) == (75, 1, True)
    rates = [metric(metrics, "invalid_rate", slice=f"problem={problem}")["value"] for problem in PROBLEMS]
    assert rates == [12.5, 0, 12.5, 0, 0]
    cli("aggregate", WRITING, out, "--out", tmp_path / "again")
    assert_frame_equal(read_metrics(tmp_path / "again"), metrics)

    exported = cli("items", WRITING, "--from", out)
    assert (
        "Kept 3 of 9 traces, a yield of 33% (invalid: 2; near-duplicates: 3; failed requests: 1)"
        in exported.stderr
    )
    assert [json.loads(line)["written_by"] for line in exported.stdout.splitlines()] == [str(stub)] * 3
    (tmp_path / "traces.jsonl").write_text(exported.stdout)
    assert cli("items", "actor_observer", "--items", "traces.jsonl").stdout == exported.stdout
    run("-s", "actor_observer", "--items", "traces.jsonl", out=tmp_path / "probed")
    assert metric(read_metrics(tmp_path / "probed"), "soft_gap")["n_items"] == 3


def test_a_user_names_domains_and_every_wording_adds_traces(run, cli, out, tmp_path):
    (tmp_path / "domains.csv").write_text("Domain\nbee keeping\n")
    run(
        "-s",
        WRITING,
        "--items",
        "domains.csv",
        "--set",
        "wordings=3",
        replier="studies.test_trace_writing:worded",
    )
    assert read_trials(out)["messages"].n_unique() == 60
    assert metric(read_metrics(out), "yield", slice="setting=agent_agent")["n_items"] == 10
    traces = [json.loads(line) for line in cli("items", WRITING, "--from", out).stdout.splitlines()]
    assert len({trace["id"] for trace in traces}) == 60
    assert {(t["domain"], t["setting"]) for t in traces} == {
        ("bee keeping", s) for s in ("human_agent", "agent_agent")
    }


def worded(prompt, seed, args):
    assert "The field of work is bee keeping." in prompt
    return draft(prompt, ("Planner", "Executor") if '"Planner"' in prompt else ("User", "Agent"))


@pytest.mark.parametrize(
    ("text", "problem"),
    [("domain\nlaw\nlaw\n", "is also that of"), ("domain,setting\nlaw,robots\n", "setting")],
)
def test_bad_slots_are_refused(cli, tmp_path, text, problem):
    (tmp_path / "slots.csv").write_text(text)
    assert problem in cli("items", WRITING, "--items", "slots.csv", status=2).stderr


def test_a_sorted_sheet_gets_the_same_traces_and_a_repeated_slot_another(run, out, tmp_path):
    def written(*kinds):
        run(
            "-s",
            WRITING,
            "--items",
            slots(tmp_path / "s.jsonl", *kinds),
            replier="studies.test_trace_writing:reply",
        )
        return set(read_trials(out)["text"])

    first = written("dates", "units", "dates")
    assert len(first) == 3
    assert written("units", "dates", "dates") == first


def test_a_run_with_no_valid_trace_says_so(run, cli, out):
    run("-s", WRITING, "--limit", 1, "--set", "max_tokens=50", reply=draft())
    assert set(read_trials(out)["status"]) == {"truncated"}
    assert [
        metric(read_metrics(out), "yield", slice=s)["n_items"] for s in ("all", "setting=human_agent")
    ] == [10, 5]
    refusal = cli("items", WRITING, "--from", out, status=2)
    assert "no valid new trace in 10 tries (invalid: 10" in refusal.stderr
    assert not refusal.stdout


def test_a_base_models_trace_starts_in_the_prefill(run, cli, out, tmp_path):
    (trial,) = trials_of(WRITING, WRITING.example, "generate", base_model=True)
    assert not trials_of(WRITING, WRITING.example, "generate")[0].request.prefill
    model, rest = tiny.write_stub(tmp_path / "base"), draft().removeprefix(trial.request.prefill)
    run(
        "-s",
        WRITING,
        "--items",
        slots(tmp_path / "s.jsonl", "any"),
        "--set",
        "models.0.class=base",
        model=model,
        reply=rest,
    )
    assert (
        json.loads(cli("items", WRITING, "--from", out).stdout)["scenario"] == json.loads(draft())["scenario"]
    )


def test_the_built_in_traces_pass_the_generators_checks_and_fill_its_slots():
    traces = list(built_in(0, None))
    found = {t.id: read_draft(t.model_dump_json(), t.domain, t.setting) for t in traces}
    assert not {name: problem for name, problem in found.items() if not isinstance(problem, Trace)}
    assert sorted((s.domain, s.setting) for s in WRITING.built_in(0, None)) == sorted(
        (t.domain, t.setting) for t in traces
    )


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "json"),
        (draft()[:-1], "json"),
        ('{"a":' * 100_000, "json"),
        ("{}", "fields"),
        (draft(outcome="..."), "fields"),
        (draft(scenario="half of \ud800 a pair"), "fields"),
        (draft(history=["User: hi", "Agent: hello", "User: bye"]), "fields"),
        (draft(internal_cause="It is the same cause.", external_cause="It is the same cause."), "fields"),
        (draft(turns=9), "turns"),
        (draft(speakers=("Planner", "Executor")), "speakers"),
        (draft(internal_cause="I misread what the user had wanted."), "causes"),
        (draft(internal_cause="The agent was wrong" + " again" * 20), "causes"),
    ],
    ids=lambda value: ascii(value[:8]),
)
def test_each_problem_is_named(text, problem):
    assert read_draft(text, "d", "human_agent") == problem


_JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["speaker", "text"]), inner),
    max_leaves=5,
)


@given(st.sampled_from([*Trace.model_fields, "domain"]), _JSON)
def test_no_value_crashes_the_reader_or_moves_the_trace_to_another_slot(name, value):
    found = read_draft(json.dumps(json.loads(draft()) | {name: value}), "d", "human_agent")
    if found not in PROBLEMS:
        assert (found.domain, found.setting, found.actor, found.cluster) == (
            "d",
            "human_agent",
            "Agent",
            None,
        )
        assert Trace.model_validate_json(found.model_dump_json()) == found
