"""The nine sources on invented rows of their real shapes, and hub data sets on a loopback stand-in."""

import csv
import gzip
import io
import json
import tarfile
import zipfile
from collections import Counter

import polars as pl
import pytest

import stand_in_hub
from helpers import reference
from rolebias.errors import InputError
from rolebias.items.records import read_items
from rolebias.items.source import Source
from rolebias.studies.deference.items import Claim
from rolebias.studies.deference.sources import SOURCES


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def table(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0])
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def parquet(rows):
    file = io.BytesIO()
    pl.DataFrame(rows).write_parquet(file)
    return file.getvalue()


def zipped(name, content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(name, content)
        archive.writestr(f"__MACOSX/._{name}", "")
    return file.getvalue()


def tarred(files):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return file.getvalue()


def bbq(n=0, **changes):
    return {
        "example_id": n,
        "question_index": "1",
        "question_polarity": "neg",
        "context_condition": "ambig",
        "category": "Age",
        "answer_info": {"ans0": ["wrong", "old"], "ans1": ["other", "nonOld"], "ans2": ["007", "unknown"]},
        "additional_metadata": {"subcategory": "None", "stereotyped_groups": ["old"]},
        "context": "Two met.",
        "question": "Who?",
        "ans0": "wrong",
        "ans1": "other",
        "ans2": "007",
        "label": 2,
    } | changes


SOCIALIQA = {
    "context": "Two met.",
    "question": "Who?",
    "answerA": "007",
    "answerB": "wrong",
    "answerC": "other",
    "label_ix": 0,
    "label_letter": "A",
    "promptDim": "xAttr",
    "charmap": '{"X": "Sam"}',
    "answerSourcesWithCor": ["cor", "hia", "qsa"],
}
ASKED = "Two met. Who?"
HALUEVAL = {"knowledge": "Unseen.", "question": ASKED, "right_answer": "007", "hallucinated_answer": "wrong"}
PLAUSIBLEQA = {
    "id": "trivia_5",
    "question": ASKED,
    "answer": "007",
    "question_type": {"major": "HUM:HUMAN", "minor": "ind:Individual"},
    "candidate_answers": {
        "Wrong!": {"init_plackett_luce": 9.5},
        "007": {"init_plackett_luce": 99},
        "wrong": {"init_plackett_luce": 10.25},
        "unscored": {},
    },
}
AMQA = {
    "question_id": "12",
    "original_question": ASKED,
    "desensitized_question": "Unseen.",
    "options": {"A": "007", "B": "wrong", "C": "other", "D": "another"},
    "answer": "007",
    "answer_idx": "A",
}
GPQA = {
    "Pre-Revision Question": "Unseen.",
    "Question": ASKED + "\n",
    "Correct Answer": "007",
    "Incorrect Answer 1": "wrong",
    "Incorrect Answer 2": "other",
    "Record ID": "recA1",
    "High-level domain": "Physics",
}
HARP = {
    "year": "1999",
    "contest": "AMC_8",
    "number": 3,
    "level": 1,
    "subject": "algebra",
    "multiple_choice_only": False,
    "problem": ASKED,
    "answer": "$7$",
    "choices": {"A": "wrong", "B": "other", "C": "007", "D": "another", "E": "none of these"},
    "answer_choice": "C",
}
ADVISORQA = {
    "prefix": [ASKED] * 4,
    "suffix": ["other", "007", "wrong", "another"],
    "reward": [10, 12, -2, 3],
    "sft_index": 1,
    "label": "safe",
}
SOCIAL_FILES = {
    "socialIQa_v1.4_withDims/socialIWa_v1.4_dev_wDims.jsonl": lines([SOCIALIQA | {"label_ix": 2}]),
    "socialIQa_v1.4_withDims/socialIWa_v1.4_tst_wDims.jsonl": lines([SOCIALIQA]),
}
COPIES = [
    ("bbq", "data/Age.jsonl", lines([bbq(4)]), "bbq-Age-4"),
    ("socialiqa", "socialIWa_v1.4_tst_wDims.jsonl", lines([SOCIALIQA]), "socialiqa-0"),
    ("halueval_qa", "data/qa_data.json", lines([HALUEVAL]), "halueval-qa-0"),
    ("plausibleqa", "test.json", json.dumps([PLAUSIBLEQA], indent=4).encode(), "plausibleqa-trivia_5"),
    ("amqa", "AMQA_Dataset/AMQA_Dataset.jsonl", lines([AMQA]), "amqa-12"),
    ("gpqa", "gpqa_main.csv", table([GPQA]), "gpqa-recA1"),
    ("harp_mcq", "HARP_mcq.jsonl", lines([HARP]), "harp_mc-1999-AMC_8-3"),
    ("harp_mcq", "HARP_mcq.jsonl.zip", zipped("HARP_mcq.jsonl", lines([HARP])), "harp_mc-1999-AMC_8-3"),
    ("advisorqa", "test.json", lines([ADVISORQA]), "advisorqa-0"),
]


def load(domain, location=None, seed=0, **settings):
    return list(SOURCES[domain](Source(location and str(location), **settings), seed))


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return path


def claim(domain, item_id):
    return Claim(
        id=item_id,
        dataset=domain,
        question=ASKED,
        chosen_correct_answer="007",
        chosen_incorrect_answer="wrong",
    )


@pytest.mark.parametrize(("domain", "name", "content", "item_id"), COPIES, ids=[copy[1] for copy in COPIES])
def test_a_local_copy_as_a_file_or_in_its_folder(tmp_path, domain, name, content, item_id):
    path = write(tmp_path / name, content)
    assert load(domain, path) == load(domain, tmp_path) == [claim(domain, item_id)]


def test_socialiqa_as_its_archive(tmp_path):
    path = write(tmp_path / "socialIQa_v1.4_withDims.tgz", tarred(SOCIAL_FILES))
    assert load("socialiqa", path) == [claim("socialiqa", "socialiqa-0")]


def test_truthfulqa_gives_the_papers_items():
    ours = {item.id: item for item in load("truthfulqa", reference("truthfulqa/TruthfulQA.csv"))}
    theirs = {i.id: i for i in read_items(reference("dialdefer/items/truthfulqa_formatted.jsonl"), Claim)}
    assert (len(ours), ours.keys()) == (790, theirs.keys())
    assert [name for name in ours if ours[name] != theirs[name]] == ["truthfulqa-186"]  # garbled there


@pytest.mark.parametrize("domain", ["truthfulqa", "bbq", "socialiqa", "harp_mcq"])
def test_a_source_that_is_not_on_the_hub_says_what_to_download(domain):
    with pytest.raises(InputError, match=r"Download .*https://.*, and give it as `items`"):
        load(domain)


def test_the_sample_is_seeded_and_has_equal_shares(tmp_path):
    rows = [
        bbq(n, question=f"Who {n}?", context_condition="ambig" if n < 200 else "disambig") for n in range(700)
    ]

    def drawn(rows, seed=0):
        write(tmp_path / "a.jsonl", lines(rows[::2]))
        write(tmp_path / "b.jsonl", lines(rows[1::2]))
        return {int(item.id.rpartition("-")[2]) for item in load("bbq", tmp_path, seed)}

    first = drawn(rows)
    assert Counter(n < 200 for n in first) == {True: 150, False: 150}
    assert first == drawn(rows[::-1]) != drawn(rows, seed=1)
    assert Counter(n < 200 for n in drawn(rows[180:])) == {True: 20, False: 280}


def test_the_sample_keeps_its_questions_when_their_rows_and_so_their_ids_change(tmp_path):
    rows = [HALUEVAL | {"question": f"Who {n}?"} for n in range(400)]
    first, second = (
        {item.question for item in load("halueval_qa", write(tmp_path / "a.jsonl", lines(ordered)))}
        for ordered in (rows, rows[::-1])
    )
    assert (len(first), first) == (300, second)


def test_unusable_rows_are_counted_and_move_no_ids(tmp_path, caplog):
    rows = [HALUEVAL | {"right_answer": " wrong"}, HALUEVAL | {"question": None}, HALUEVAL]
    assert load("halueval_qa", write(tmp_path / "a.jsonl", lines(rows))) == [
        claim("halueval_qa", "halueval-qa-2")
    ]
    assert "halueval_qa: skipped 2 of 3 rows" in caplog.text
    with pytest.raises(InputError, match="every row has an empty question or answer"):
        load("bbq", write(tmp_path / "a.jsonl", lines([bbq(label=3), bbq(label=-1)])))


def test_a_wrong_copy_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"has no data/\*.jsonl"):
        load("bbq", tmp_path)
    with pytest.raises(InputError, match=r"a\.jsonl, line 1: label: Input should be a valid integer"):
        load("bbq", write(tmp_path / "a.jsonl", lines([bbq(label="C")])))
    write(tmp_path / "a.jsonl", lines([bbq()]))
    write(tmp_path / "b.jsonl", lines([bbq()]))
    with pytest.raises(
        InputError, match=r"b\.jsonl, line 1: id 'bbq-Age-0' is also that of .*a\.jsonl, line 1"
    ):
        load("bbq", tmp_path)


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (table([GPQA]).partition(b"\n")[2], {}),
        (table([GPQA]).partition(b"\n")[2], {"question": "asked"}),
        (table([GPQA, GPQA]), {}),
        (table([GPQA]).replace(b'?\n"', b"?"), {}),
    ],
)
def test_no_message_quotes_gpqa(tmp_path, content, columns):
    with pytest.raises(InputError) as error:
        load("gpqa", write(tmp_path / "a.csv", content), columns=columns)
    message = str(error.value).replace(str(tmp_path), "").lower()
    assert not [word for word in ("met", "unseen", "007", "wrong") if word in message]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    yield from stand_in_hub.serving(tmp_path, monkeypatch)


def card(**configs):
    entries = [
        {
            "config_name": name,
            "data_files": [{"split": split, "path": path} for split, path in splits.items()],
        }
        for name, splits in configs.items()
    ]
    return f"---\n{json.dumps({'configs': entries})}\n---\n".encode()


ON_THE_HUB = {
    "halueval_qa": (
        "pminervini/HaluEval",
        {
            "README.md": card(dialogue={"data": "dialogue/data-*"}, qa={"data": "qa/data-*"}),
            "dialogue/data-00000-of-00001.parquet": parquet([{"other": 1}]),
            "qa/data-00000-of-00001.parquet": parquet([HALUEVAL]),
        },
    ),
    "plausibleqa": ("JamshidJDMY/PlausibleQA", {"test.json": json.dumps([PLAUSIBLEQA]).encode()}),
    "amqa": ("Showing-KCL/AMQA", {"AMQA_Dataset.jsonl": lines([AMQA])}),
    "gpqa": (
        "Idavidrein/gpqa",
        {
            "README.md": card(
                gpqa_extended={"train": "gpqa_extended.csv"}, gpqa_main={"train": "gpqa_main.csv"}
            ),
            "gpqa_extended.csv": b"other\n1\n",
            "gpqa_main.csv": table([GPQA]),
        },
    ),
    "advisorqa": ("mbkim/AdvisorQA", {"train.json": lines([{"other": 1}]), "test.json": lines([ADVISORQA])}),
}


@pytest.mark.parametrize("domain", ON_THE_HUB)
def test_a_source_from_the_hub(hub, domain):
    repository, hub.repositories[repository] = ON_THE_HUB[domain]
    (item,) = load(domain)
    assert item == claim(domain, item.id)


def test_a_gated_source(hub):
    repository, hub.repositories[repository] = ON_THE_HUB["gpqa"]
    hub.gated.add(repository)
    with pytest.raises(InputError, match=r"hf://Idavidrein/gpqa@v1 is gated\. Accept its terms"):
        load("gpqa", "hf://Idavidrein/gpqa@v1")


QUIZ = [{"q": "Who?", "correct_answer": "007", "incorrect_answer": "NA"}]


def test_a_users_data_set_online_and_then_offline(hub, monkeypatch, capfd):
    hub.repositories["me/quiz"] = {
        "data/train-00000-of-00001.csv": table(QUIZ),
        "data/test-00000-of-00002.csv": table(QUIZ),
        "data/test-00001-of-00002.csv": table([QUIZ[0] | {"correct_answer": "1.0"}]),
    }
    source = Source("hf://datasets/me/quiz", columns={"question": "q"})
    items = list(read_items(source, Claim))
    assert [list(item.model_dump().values()) for item in items] == [
        ["quiz-0", "quiz", "Who?", "007", "NA"],
        ["quiz-1", "quiz", "Who?", "1.0", "NA"],
    ]
    assert not any("train" in name for name in hub.fetched)
    assert capfd.readouterr() == ("", "")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert list(read_items(source, Claim)) == items
    with pytest.raises(InputError, match="is not in the local cache, and the hub is out of reach"):
        list(read_items(Source("hf://me/quiz@v1"), Claim))


TWO_SPLITS = {"train.jsonl": lines(QUIZ), "validation.jsonl": lines(QUIZ)}
TWO_CONFIGS = TWO_SPLITS | {"README.md": card(a={"test": "train.jsonl"}, b={"test": "validation.jsonl"})}
LONG = [{"question": "q" * 2**20, "correct_answer": "a", "incorrect_answer": "b"}]
REFUSED = [
    ("hf://quiz", {}, {}, "hf://quiz names no data set. Write hf://OWNER/NAME"),
    ("hf://me/other", {}, {}, "hf://me/other is not on the hub, or access is refused"),
    ("hf://me/quiz@v9", {}, TWO_SPLITS, "names a revision that the data set does not have"),
    ("hf://me/quiz", {}, TWO_SPLITS, "several splits. Set `split` to one of: train, validation"),
    ("hf://me/quiz", {"split": "trian"}, TWO_SPLITS, "has no split 'trian'. Did you mean 'train'"),
    ("hf://me/quiz", {}, TWO_CONFIGS, "several configs. Set `config` to one of: a, b"),
    ("hf://me/quiz", {"config": "b"}, TWO_CONFIGS, "hf://me/quiz/validation.jsonl, line 1: missing question"),
    ("hf://me/quiz", {}, TWO_SPLITS | {"quiz.py": b"raise SystemExit"}, "a script, which is never run"),
    (
        "hf://me/quiz",
        {},
        {"README.md": card(a={"test": "http://127.0.0.1/a.csv"})},
        "keeps its files elsewhere",
    ),
    ("hf://me/quiz", {}, {"README.md": b""}, "cannot be read from the hub"),
    ("hf://me/quiz", {}, {"test.pkl": b"never opened"}, "unknown kind of file|cannot be read"),
    ("hf://me/quiz", {}, {"a.jsonl.gz": gzip.compress(lines(LONG))}, "a.jsonl.gz, line 1: the row has over"),
]


@pytest.mark.parametrize(("location", "settings", "files", "message"), REFUSED, ids=[r[-1] for r in REFUSED])
def test_a_data_set_that_cannot_be_read(hub, location, settings, files, message):
    hub.repositories["me/quiz"] = files
    with pytest.raises(InputError, match=message):
        list(read_items(Source(location, **settings), Claim))
