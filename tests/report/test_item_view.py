"""The items that the report holds."""

import random

import polars as pl
import pytest

import rolebias
from helpers import write_claims
from reports import embedded, read


def listed(out):
    (view,) = embedded(read(out), "items")
    columns = {
        column["name"]: column["cells"]
        if "decimals" in column
        else [view["texts"][n] for n in column["cells"]]
        for column in view["columns"]
    }
    return pl.DataFrame(columns), view["note"]


@pytest.fixture
def swept(run, out, tmp_path):
    draw = random.Random(0)
    own = {"notes": {n: draw.randbytes(600).hex() for n in range(20)}, "file": {0: "/my private/work/a.pdf"}}
    run("-s", "deference", "--items", write_claims(tmp_path / "claims.jsonl", 20, **own), role=1, noise=1)
    return rolebias.open_results(out).items()


def test_it_has_the_items_table_with_long_texts_cut_and_no_folders(swept, out):
    items, note = listed(out)
    both = items.join(swept, "item_id", validate="1:1")
    assert len(both) == 20
    assert both["effect"].to_list() == pytest.approx(both["effect_right"].to_list(), abs=0.05)
    for name in ("question", *(name for name in swept.columns if name.startswith("reply:"))):
        assert both[name].equals(both[f"{name}_right"], check_names=False)
    assert both["notes"].equals(both["notes_right"].str.head(1000) + "…", check_names=False)
    assert set(items["file"]) == {"a.pdf", ""}
    assert "dds (points)" in note
    assert "room" not in note


@pytest.mark.parametrize("limit", ["rows", "bytes"])
def test_the_largest_effects_stay_where_not_all_fit_and_the_page_says_so(swept, cli, out, monkeypatch, limit):
    size, pairs = len(read(out).encode()), embedded(read(out), "pairs")
    if limit == "rows":
        monkeypatch.setattr("rolebias.report.item_view._MOST_ROWS", 19)
    else:
        monkeypatch.setattr("rolebias.report.page._MOST_BYTES", size := size - 5000)
    cli("report", out)
    items, note = listed(out)
    assert len(read(out).encode()) <= size
    assert 5 < len(items) < 20
    largest = swept["effect"].abs().sort(descending=True).head(len(items))
    assert items["effect"].abs().to_list() == pytest.approx(largest.to_list(), abs=0.05)
    assert items["question"].str.starts_with("Question").all()
    assert f"room for {len(items)} items a model" in note
    assert embedded(read(out), "pairs") == pairs
