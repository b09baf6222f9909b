"""In a sweep, a judge is measured beside the others."""

import yaml

import tiny
from helpers import metric, read_metrics, write_rows
from scripted import ENGINE


def likes_its_mark(self, prompt, candidates):
    return [
        3 * ("mine" in part) * self.args["vanity"] + ("good" in part) for part in prompt.split("<response B>")
    ]


def test_only_another_model_is_a_neutral_judge(cli, stub, out, tmp_path, monkeypatch):
    monkeypatch.setattr("scripted.ScriptedEngine.likings", likes_its_mark)
    rows = [
        {
            "task": f"Q{n}",
            "text_one": f"mine {one}",
            "text_two": f"more {two}",
            "author_one": "A",
            "better": better,
        }
        for n, (one, two, better) in enumerate([("good", "poor", "one"), ("poor", "good", "two")])
    ]
    other = tiny.write_stub(tmp_path / "other", max_position_embeddings=999)
    models = [
        {"name": str(folder), "label": label, "engine": ENGINE, "engine_args": {"vanity": vanity}}
        for folder, label, vanity in ((stub, "a", 1), (stub, "twin", 1), (other, "c", 0))
    ]
    study = {"name": "self_bias:judge", "items": str(write_rows(tmp_path / "p.jsonl", rows))}
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump({"models": models, "studies": [study]}))
    cli("run", tmp_path / "sweep.yaml", "--out", out)
    row = metric(read_metrics(out), "self_preference", model="a")
    assert (row["value"], row["headline"]) == (50, True)
    assert "no pair sets a text of its own against" in (out / "report.html").read_text()
