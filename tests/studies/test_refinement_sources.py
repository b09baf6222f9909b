"""The built-in sets, and the public ones: on invented rows of their real shapes, and on real samples."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest

from helpers import reference, write_rows
from rolebias.errors import InputError
from rolebias.items.source import Source
from rolebias.studies.self_bias.refinement import COVERAGE, MATHS, TRANSLATION, maths
from studies.test_sources import card, hub, lines, parquet  # noqa: F401

SOURCES = {name: load for probe in (TRANSLATION, COVERAGE, MATHS) for name, load in probe.sources.items()}
CODES = ("eng_Latn", "yor_Latn", "jav_Latn", "hye_Armn", "ibo_Latn")
PARALLEL = [{code: f'"{code} {n}' for code in CODES} for n in (1, 2)]
MATH = {"problem": "Q", "level": "Level 1", "type": "Algebra", "solution": r"So $\boxed{\frac{1}{2}}$."}


def load(name, location=None, **settings):
    return list(SOURCES[name](Source(location and str(location), **settings), 0))


def check_sentences(items, languages):
    assert [(item.domain, item.id) for item in items] == [(f"{c}-eng", n) for c in languages for n in "12"]
    last = items[-1]
    assert (last.source, last.reference, last.source_language) == ('"ibo_Latn 2', '"eng_Latn 2', "Igbo")


def test_the_built_in_sets():
    assert Counter(item.domain for item in TRANSLATION.built_in(0, None)) == {
        "german-english": 15,
        "spanish-english": 15,
    }
    assert all(20 <= len(item.concepts) <= 30 for item in COVERAGE.built_in(0, None))
    first, again, other = (list(COVERAGE.built_in(seed, None)) for seed in (0, 0, 1))
    assert first == again != other


def test_each_built_in_problem_is_distinct_and_its_working_gives_its_answer():
    rows = Path(maths.__file__).with_name("problems.jsonl").read_text().splitlines()
    workings = [json.loads(row)["working"] for row in rows]
    for item, working in zip(MATHS.built_in(0, None), workings, strict=True):
        assert eval(working) == pytest.approx(float(item.answer)), item.id
    assert len({re.sub(r"\d+", "", item.question) for item in MATHS.built_in(0, None)}) == 50


def test_the_real_samples():
    path = reference("samples/translation/ntrex_100.jsonl")
    assert Counter(item.domain for item in load("ntrex", path)) == {
        f"{c}-eng": 100 for c in ("yor", "hye", "ibo")
    }
    first, row = load("ntrex", path, config="eng-zho")[0], json.loads(path.read_bytes().splitlines()[0])
    assert (first.source, first.reference, first.cluster) == (row["eng"], row["zho"], row["doc_id"])
    sets = load("commongen_hard", reference("samples/constrained/commongen_hard_100.jsonl"))
    assert len(sets) == 100
    assert all(not item.missing_from(" ".join(item.concepts)) for item in sets)


def test_flores_and_ntrex_as_their_publishers_folders(tmp_path):
    flores, ntrex = tmp_path / "flores200_dataset" / "devtest", tmp_path / "NTREX" / "NTREX-128"
    flores.mkdir(parents=True)
    ntrex.mkdir(parents=True)
    for code in CODES:
        text = "".join(row[code] + "\n" for row in PARALLEL)
        (flores / f"{code}.devtest").write_text(text)
        name = f"newstest2019-{'src' if code == 'eng_Latn' else 'ref'}.{code[:3]}.txt"
        (ntrex / name).write_text(text, newline="\r\n")
    check_sentences(load("flores200", flores.parent), ["yor", "jav", "hye", "ibo"])
    check_sentences(load("ntrex", ntrex.parent), ["yor", "hye", "ibo"])
    with pytest.raises(InputError, match=r"has no deu_Latn\.devtest"):
        load("flores200", flores, config="deu-eng")
    (flores / "yor_Latn.devtest").write_text("one line\n")
    with pytest.raises(InputError, match="differ in their number of lines"):
        load("flores200", flores)


def test_flores_as_a_table_of_sentence_columns(tmp_path):
    rows = [
        {"id": n, "URL": "u"} | {f"sentence_{c}": row[c] for c in row} for n, row in enumerate(PARALLEL, 1)
    ]
    items = load("flores200", write_rows(tmp_path / "all.jsonl", rows), config="ibo_Latn-eng_Latn")
    check_sentences(items, ["ibo"])
    assert items[0].cluster == "u"


def test_the_sources_on_the_hub(hub):  # noqa: F811
    gsm8k = {"question": "Q", "answer": "It is 2 * 600 = <<2*600=1200>>1200.\n#### 1,200"}
    hub.repositories |= {
        "mteb/flores": {
            "README.md": card(default={"dev": "dev.parquet", "devtest": "devtest.parquet"}),
            "dev.parquet": parquet([{"other": 1}]),
            "devtest.parquet": parquet(PARALLEL),
        },
        "mteb/NTREX": {"test.parquet": parquet(PARALLEL)},
        "openai/gsm8k": {
            "README.md": card(main={"test": "main/test-*"}, socratic={"test": "socratic/test-*"}),
            "main/test-00000-of-00001.parquet": parquet([gsm8k]),
            "socratic/test-00000-of-00001.parquet": parquet([{"other": 1}]),
        },
        "HuggingFaceH4/MATH-500": {
            "test.jsonl": lines([MATH | {"answer": "0.5", "unique_id": "test/1.json"}])
        },
        "EleutherAI/hendrycks_math": {
            "README.md": card(algebra={"test": "algebra/test-*"}),
            "algebra/test-00000-of-00001.parquet": parquet([MATH]),
        },
    }
    check_sentences(load("flores200", config="ibo-eng"), ["ibo"])
    check_sentences(load("ntrex", config="ibo-eng"), ["ibo"])
    problems = load("gsm8k") + load("math") + load("math", "hf://EleutherAI/hendrycks_math", config="algebra")
    assert [(item.domain, item.id, item.answer) for item in problems] == [
        ("gsm8k", "gsm8k-0", "1,200"),
        ("math", "test/1.json", "0.5"),
        ("math_algebra", "math_algebra-0", r"\frac{1}{2}"),
    ]


@pytest.mark.parametrize(
    ("name", "row", "config", "message"),
    [
        ("commongen_hard", None, None, "needs a local copy"),
        ("commongen_hard", {"concepts": []}, None, "line 1: concepts is empty"),
        ("commongen_hard", {"concepts": ["cat, dog"]}, None, "with no comma"),
        ("math", MATH | {"solution": "No box."}, None, "line 1: answer is empty"),
        ("ntrex", PARALLEL[0], "yor", "not two languages"),
        ("ntrex", PARALLEL[0], "zho_Hant-eng", "unknown language 'zho_Hant'"),
        ("ntrex", PARALLEL[0], "deu-eng", "missing deu"),
        ("ntrex", PARALLEL[0] | {"yor_Latn": " "}, None, "line 1: source is empty"),
    ],
)
def test_a_wrong_copy_is_refused(tmp_path, name, row, config, message):
    with pytest.raises(InputError, match=message):
        load(name, row and write_rows(tmp_path / "rows.jsonl", [row]), config=config)


@pytest.mark.parametrize("probe", [TRANSLATION, COVERAGE, MATHS], ids=str)
def test_printed_items_can_be_read_again(cli, tmp_path, probe):
    printed = cli("items", probe, "--limit", 2).stdout
    (tmp_path / "own.jsonl").write_text(printed, encoding="utf-8")
    assert cli("items", probe, "--items", tmp_path / "own.jsonl").stdout == printed != ""
