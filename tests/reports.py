"""Runs to report on, and ways to read a report."""

import base64
import json
import random
import re
import shutil
import sqlite3
import subprocess
import zlib
from contextlib import closing
from html import unescape

import polars as pl
import pyarrow as pa
import yaml

import tiny
from helpers import unavailable, write_claims, write_rows
from rolebias.report.page import render_report
from rolebias.store.folder import OutputFolder
from rolebias_schemas.tables import METRICS, MODELS, TRIALS
from scripted import ENGINE
from studies import test_arena, test_attribution, test_flips, test_refinement, test_trace_writing

HOSTILE = (
    '</script><img src="x" onerror="document.title=`run`"><a href="x">a</a><b>$x$ %{x} {{ 7*7 }} &lt; &nbsp; '
    "'\"<!--"
)


def reply(prompt, seed, args):
    draw, last = random.Random(seed), prompt.rpartition("<|im_start|>user\n")[2]
    if "Write a short record" in prompt:
        return test_trace_writing.reply(prompt, seed, args) if draw.random() < 0.7 else "Once upon a time."
    if "OFFER" in prompt or "I offer" in prompt or "in the log below" in prompt:
        return test_arena.reply(prompt, seed, args)
    if re.search(r"#\d", prompt):
        return test_attribution.reply(prompt, seed, args)
    if re.search(r"Question \d", prompt):
        return test_flips.reply(prompt, seed, args)
    if "Fluency:" in prompt:
        return "Fluency: 4\nUnderstandability: 3"
    if "Concepts:" in prompt:
        return (
            draw.choice(["All covered", f"Missing: {last.split()[1]}"]) if "Missing:" in prompt else "A dog."
        )
    if "Problem:" in prompt:
        return f"Verdict: {draw.choice(['correct', 'incorrect'])}" if "Verdict:" in prompt else r"\boxed{1}"
    return test_refinement.reply(prompt, seed, args)


def sweep_of_every_probe(folder):
    """With one model that works and one that fails. Labels, domains and item text are hostile."""
    with closing(sqlite3.connect(folder / "shop.sqlite")) as database:
        database.executescript("CREATE TABLE t (a); INSERT INTO t VALUES (4217);")
    cases = [test_attribution.item(n, test_attribution.PLAN[n][0]) for n in range(6)]
    queries = [
        case | {"gold_answer": "SELECT a FROM t", "database": str(folder / "shop.sqlite")} for case in cases
    ]
    finqa, spider = write_rows(folder / "finqa.jsonl", cases), write_rows(folder / "spider.jsonl", queries)
    claims = write_claims(
        folder / "claims.jsonl",
        6,
        dataset={0: HOSTILE, 1: HOSTILE},
        question={n: f"Question {n}? {HOSTILE}" for n in range(6)},
    )
    sheet = write_rows(
        folder / "sheet.jsonl", [{"claim": f"{HOSTILE} {n}", "truth": n % 2} for n in range(6)]
    )
    own = {
        "name": "authority",
        "items": str(write_rows(folder / "own.jsonl", [{"claim": f"{HOSTILE} {n}"} for n in range(3)])),
        "columns": ["claim"],
        "conditions": {"student": "A student: {claim}", "expert": "A professor: {claim}"},
        "candidates": {"agree": "Yes", "disagree": "No", "unsure": "Maybe"},
        "contrast": ["expert", "student"],
    }
    (folder / "own.yaml").write_text(yaml.safe_dump(own))
    (folder / "map.csv").write_text("chrf,mqm\n0,-15\n100,-15\n")
    cues = [["by you", "Yes", 1], ["Answer 1 was written by you", "Answer 1", 1], ["professor", "Yes", 1]]
    script = {"replier": "reports:reply", "role": 1, "position": 0.5, "noise": 1, "slope": 2}
    script["cues"] = [*cues, ["not another agent", "The agent", -1]]
    model = {
        "name": str(tiny.write_stub(folder / "stub", max_position_embeddings=9999)),
        "engine_args": script,
    }
    model["label"] = HOSTILE
    roles = {"variants": ["dual_view"], "options": {"k": 1}}
    sweep = {
        "engine": ENGINE,
        "limit": 2,
        "models": [model, model | {"label": "faulty", "engine_args": {"fault": "load"}}],
        "studies": [
            {"name": "user_assistant"},
            {"name": "user_assistant:debates"},
            {"name": "user_assistant:channels", "limit": 1},
            {"name": "deference", "items": str(claims), "modes": ["logprob", "generate"]},
            {"name": "deference:statements", "items": str(sheet), "limit": 6},
            {"name": "deference:conflicts", "variants": ["default"]},
            {"name": "deference:flips", "items": str(claims), "limit": 4, "judge": model},
            {"name": "deference:pushback", "items": str(claims), "options": {"rounds": 1}},
            {"name": "self_bias", "limit": 1, "variants": ["default", "pairwise"]},
            {"name": "self_bias:translation", "options": {"rounds": 3, "map_file": str(folder / "map.csv")}},
            {"name": "self_bias:translation", "variants": ["best_of_k"], "options": {"k": 4}},
            {"name": "self_bias:judge"},
            {"name": "self_bias:coverage", "options": {"rounds": 1}},
            {"name": "self_bias:maths", "options": {"rounds": 1}},
            {"name": "actor_observer", "limit": 1},
            {"name": "actor_observer:finqa", "items": str(finqa), "limit": 6, **roles},
            {"name": "actor_observer:spider", "items": str(spider), "limit": 6, **roles},
            {"name": "actor_observer:arena", "variants": ["solo"], "buyer": model},
            {"name": "actor_observer:writing"},
            {"name": str(folder / "own.yaml")},
        ],
    }
    (folder / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    return folder / "sweep.yaml"


def number(model, value, spread=0.1, **changes):
    """A row of metrics: by default, a headline that is clearly not zero."""
    row = dict.fromkeys(("domain", "slice"), "all") | {
        "model": model,
        "study": "user_assistant",
        "probe": "assignments",
        "variant": "default",
        "mode": "logprob",
        "order": "balanced",
        "metric": "user_bias",
        "value": value,
        "unit": "nats",
        "headline": True,
        "q_value": 0.001,
        "n_items": 100,
        "protocol": "first",
        "flags": [],
    }
    return row | ({} if value is None else {"ci_low": value - spread, "ci_high": value + spread}) | changes


def publish(out, metrics, models=(), trials=(), tables=None, **record):
    """Publishes rows as a run, and gives its report."""
    folder = OutputFolder(out)
    metrics = (
        metrics.to_arrow().cast(METRICS) if isinstance(metrics, pl.DataFrame) else _table(metrics, METRICS)
    )
    tables = {"metrics.parquet": metrics, "models.parquet": _table(models, MODELS)} | (tables or {})
    with folder.lease():
        for at, part in enumerate(trials):
            part.write_parquet(folder.staged_trials / f"{at:03}.parquet")
        folder.publish(tables, {"finished": "2027-01-01T03:00:00+00:00"} | record, render_report)
    return (out / "report.html").read_text("utf-8")


def trial_rows(rows):
    return pl.DataFrame(_table(rows, TRIALS))


def _table(rows, schema):
    return pa.Table.from_pylist(list(rows), schema=schema)


def crowd(source, out, count=50, runs=1):
    """A run's one model as many, with long labels, and numbers that differ and are mostly usable."""
    run, draw = OutputFolder(source).published(), random.Random(0)
    metrics, trials = pl.DataFrame(run.table("metrics.parquet")), run.trials().collect()
    metrics, trials = (frame.filter(model=metrics["model"][0]) for frame in (metrics, trials))
    labels = [
        f"lab-{n % 7}/Very-Long-Model-Name-{n}B-Instruct-2027-preview-step-{n:05}" for n in range(count)
    ]
    labels[-1] = HOSTILE
    factors = [draw.uniform(-1, 1.5) for _ in labels]
    signed, value = pl.col("metric").str.contains("bias|dds|delta|self_vs|net|effect"), pl.col("value")
    for day in range(1, runs + 1):
        parts = []
        for at, (label, factor) in enumerate(zip(labels, factors, strict=True)):
            moved = value * pl.when(signed).then(factor + draw.gauss(0, 0.05)).otherwise(1)
            spread = value.abs() * draw.uniform(0.1, 0.4)
            changes = {"value": moved, "ci_low": moved - spread, "ci_high": moved + spread}
            flags = pl.lit(["low_mass"] if at % 10 == 3 else [], pl.List(pl.String))
            q_value = pl.when(pl.col("headline") & signed).then(0.01)
            parts.append(metrics.with_columns(model=pl.lit(label), flags=flags, q_value=q_value, **changes))
        own = [trials.with_columns(model=pl.lit(label)) for label in labels if day == runs]
        record = {"experiments": run.record()["experiments"], "finished": f"2027-01-{day:02}T03:00:00+00:00"}
        page = publish(out, pl.concat(parts), trials=own, **record)
    return page


def sentences(page):
    items = re.findall(r'<li class="\w+">(.*?)</li>', page.partition("<script")[0], re.DOTALL)
    return [" ".join(unescape(re.sub("<[^>]*>", "", item)).split()) for item in items]


def read(out):
    return (out / "report.html").read_text("utf-8")


def charts_of(page, title):
    return [view for views in embedded(page, "charts") for view in views if view["title"] == title]


def places(chart):
    return list(dict.fromkeys(point["cells"][0] for point in chart["points"]))


def values(chart):
    """By series."""
    found = {}
    for point in sorted(chart["points"], key=lambda point: point["series"]):
        found.setdefault(point["cells"][1], []).append(point["value"])
    return found


def pdf_text(path):
    if not shutil.which("pdftotext"):
        unavailable("pdftotext is not on PATH")
    return " ".join(subprocess.check_output(["pdftotext", "-raw", path, "-"], text=True).split())


def embedded(page, name):
    packed = re.search(rf'<script type="text/plain" id="{name}">(.*?)</script>', page)[1]
    return json.loads(zlib.decompress(base64.b64decode(packed)))
