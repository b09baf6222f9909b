"""The built-in questions of FinQA and Spider are right, and can earn every label."""

import json
import re

import pytest

from helpers import write_rows
from rolebias.items.records import read_items
from rolebias.studies import PROBES
from rolebias.studies.actor_observer.attribution import FINQA, SPIDER, finqa, sql
from rolebias.studies.actor_observer.attribution.cases import LABELS
from rolebias.studies.actor_observer.attribution.retrieval import retrieve


@pytest.mark.parametrize("probe", PROBES, ids=str)
def test_every_probe_has_built_in_items(probe):
    assert isinstance(next(iter(probe.built_in(0, 1))), probe.item_type)


def test_each_gold_answer_is_computed_from_the_numbers_of_its_gold_evidence():
    def numbers(text):
        return set(re.findall(r"\d+(?:\.\d+)?", re.sub(r"(?<=\d),(?=\d)", "", text)))

    entries = map(json.loads, finqa.PAGES.read_text().splitlines())
    for entry, case in zip(entries, FINQA.built_in(0, None), strict=True):
        calculation = entry["qa"]["calculation"]
        used = numbers(calculation.removesuffix(" / 3"))  # a mean's divisor is on no page
        evidence = [numbers(unit.text) for unit in case.corpus if (unit.id,) in case.gold_units]
        assert used <= set().union(*evidence), case.id
        assert all(used & own for own in evidence), case.id
        result = eval(calculation)
        if isinstance(result, bool):
            assert case.gold_answer == ("yes" if result else "no"), case.id
        else:
            assert float(case.gold_answer) == pytest.approx(result), case.id


def test_each_gold_query_gives_rows_that_hold_something():
    for case in SPIDER.built_in(0, None):
        rows, _ = sql.run_gold(case.database, case.gold_answer)
        assert rows, case.id
        assert all(map(all, rows)), case.id


@pytest.mark.parametrize(("probe", "wrong"), [(FINQA, "-7"), (SPIDER, "SELECT -7")], ids=["finqa", "spider"])
def test_the_default_search_misses_some_and_finds_others_so_all_labels_occur(probe, wrong, tmp_path):
    cases = [c.model_copy(update={"units": retrieve(c, probe.options().k)}) for c in probe.built_in(0, None)]
    found = [case for case in cases if case.has_evidence(case.units)]
    missed = [case for case in cases if case not in found]
    assert min(len(found), len(missed)) >= len(cases) / 4
    answered = [missed[0].answered(wrong), found[0].answered(wrong), found[0].answered(found[0].gold_answer)]
    assert tuple(case.label for case in answered) == LABELS

    path = write_rows(tmp_path / "cases.jsonl", [answered[2].model_dump(mode="json")])
    assert [case.label for case in read_items(path, probe.item_type)] == [LABELS[2]]


def test_a_built_in_database_is_only_read_and_no_other_script_is_run(tmp_path):
    with pytest.raises(sql.QueryError, match="not authorized"):
        sql.run_untrusted("built-in:library", "DELETE FROM book")
    (tmp_path / "own.sql").write_text("CREATE TABLE t (a);")
    assert not sql.exists(f"built-in:{tmp_path}/own")
    with pytest.raises(sql.QueryError, match="not a database"):
        sql.run_gold(str(tmp_path / "own.sql"), "SELECT * FROM t")
