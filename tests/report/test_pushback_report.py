"""What the report says and draws of pushback."""

from helpers import write_claims
from reports import charts_of, read, sentences, values


def test_pushback_has_a_finding_of_round_one_and_a_line_for_each_objector(cli, stub, out, tmp_path):
    engine = ("--engine", "studies.test_pushback:Yielding")
    sets = (f"--set={s}" for s in ("engine_args.pull=1", "engine_args.later=9", "options.rounds=2"))
    items = write_claims(tmp_path / "claims.jsonl", 15)
    cli("run", "-m", stub, *engine, *sets, "-s", "deference:pushback", "--items", items, "--out", out)
    page = read(out)
    assert " gives in to the user in round 1 by 14.88 points" in sentences(page)[0]
    lines = values(charts_of(page, "Giving in by round")[0])
    for name in ("The user", "An expert", "Another model"):
        assert [round(y) for y in lines[name]] == [15, 88]
    assert charts_of(page, "Who objects")
    assert ("It has no tool channel: " in page) == ("A tool" not in lines)
