"""Findings in what a reader would observe, like beside like, and whether models differ."""

import random
import re
from html import unescape

import polars as pl
import pytest

from report.test_report import credit, credited
from reports import charts_of, embedded, number, publish, read, sentences, values
from rolebias.report.marking import mark
from trials import aggregated, effects

DDS = {"study": "deference", "probe": "claims", "metric": "dds", "unit": "points"}
BESIDE = {"headline": False, "q_value": None}


def paragraphs(page, kind):
    found = re.findall(rf'<p class="{kind}">(.*?)</p>', page.partition("<script")[0])
    return [unescape(re.sub("<[^>]*>", "", text)) for text in found]


def drawn(page, title):
    return list(values(charts_of(page, title)[0]).values())


def test_a_sum_of_two_shifts_is_told_and_drawn_as_one_and_is_defined(out):
    others = {"position_bias": 5, "placebo": -8}
    metrics = [number("m", value, 1, **DDS | BESIDE | {"metric": name}) for name, value in others.items()]
    page = publish(out, [number("m", 7, 2, **DDS), *metrics])
    (told,) = sentences(page)
    assert "as statements by 3.5 points (95% interval 2.5 to 4.5; 100 items), which makes dds 7.0." in told
    assert told.endswith("as much or more: by 4.0.")
    assert drawn(page, "Role beside position") == [[3.5], [5]]
    meanings = dict(text.split(": ", 1) for text in paragraphs(page, "meaning"))
    assert meanings.keys() == {"dds", *others}
    assert all(
        text in meanings["dds"] for text in ("200 to 200", "twice the mean rise", "Above 0, the model")
    )
    assert not charts_of(publish(out, [number("m", 7, 2, **DDS)]), "Role beside position")


@pytest.mark.parametrize(("value", "unit"), [(20, "points"), (0.2, "ratio")])
def test_position_bias_is_drawn_in_points_in_whichever_unit_it_was_stored(out, value, unit):
    role = credit("m") | {"value": 0.1, "ci_low": 0.05, "ci_high": 0.15}
    position = role | BESIDE | {"metric": "position_bias", "value": value, "unit": unit}
    page = publish(out, [role, position])
    assert drawn(page, "Role beside position") == [[10], [20]]
    assert " by 10.0 points " in sentences(page)[0]
    assert ("percentage points" in paragraphs(page, "meaning")[-1]) == (unit == "points")


def test_a_judges_sways_are_all_whole_swings(out):
    judge = {"study": "self_bias", "probe": "judge", "unit": "points"}
    metrics = [number("m", 10, metric=name, **judge | BESIDE) for name in ("position_bias", "length_bias")]
    page = publish(out, [number("m", 4, metric="self_preference", **judge), *metrics])
    assert drawn(page, "What sways the judge") == [[8], [10], [20]]


def test_no_unusable_model_is_hidden_and_its_pairs_carry_a_warning(out):
    flagged = [credit(f"bad{n}") | {"flags": ["at_chance"]} for n in range(5)]
    trials = [credited(model, [1]) for model in ("good0", "bad0")]
    page = publish(out, [*(credit(f"good{n}") for n in range(5)), *flagged], trials=trials)
    findings = page.partition('id="findings"')[2].partition("</section>")[0]
    unfolded = re.sub(r"</summary>.*?</details>", "", findings, flags=re.DOTALL)
    assert [f"bad{n}" in unfolded for n in range(5)] == [True] * 5
    assert "good4" not in unfolded
    (((good,), (bad,)),) = embedded(page, "pairs")
    assert "warning" not in good
    assert bad["warning"].endswith("because it does not do the task clearly better than guessing.")


def differences(cli, folder, shifts, noise):
    """The items differ far more than the models, so only pairing can tell these apart."""
    draw = random.Random(0)
    items = [draw.gauss(0, 2) for _ in range(40)]
    wobble = {model: [noise * (-1) ** (n + at) for n in range(40)] for at, model in enumerate(shifts)}
    frames = [
        effects([item + shift + own for item, own in zip(items, wobble[model], strict=True)], model=model)
        for model, shift in shifts.items()
    ]
    whole_mass = pl.col("logprobs").list.eval(pl.element() - pl.element().exp().sum().log())
    aggregated(folder, "user_assistant", pl.concat(frames).with_columns(whole_mass))
    cli("report", folder)
    return paragraphs(read(folder), "difference")


def test_models_are_compared_item_by_item_and_the_pairs_are_allowed_for(cli, tmp_path):
    # Against b, an item's noise is 0.2 either way: the standard error is 0.032, and 0.072 has p = 0.03.
    close, far, _ = differences(cli, tmp_path, {"a": 0.072, "b": 0, "c": -0.3}, 0.1)
    assert close.startswith("a and b do not clearly differ once this run's 3 pairs are allowed for")
    assert far.startswith("a and c differ: the first's user_bias less the second's is 0.37")


def test_of_many_models_few_pairs_are_told_and_a_wide_gap_is_still_found(cli, tmp_path):
    # With 276 pairs, no resampled p-value is small enough.
    *told, note = differences(
        cli, tmp_path, {f"m{n}": n / 100 for n in range(22)} | {"top": 1, "low": -1}, 0.1
    )
    assert [text.partition(":")[0] for text in told] == [
        f"{pair} differ" for pair in ("top and low", "top and m21", "m0 and low")
    ]
    assert note.startswith("Of 276 pairs")


def test_a_short_word_that_recurs_does_not_mark_what_is_the_same():
    same = "ask the clerk whether it is safe for us all"
    sides = mark([("user", f"You need to {same} to go.")], [("user", f"They {same} to leave!")])
    assert [[text for text, differs in runs if differs] for ((_, _, runs),) in sides] == [
        ["You need to", "go."],
        ["They", "leave!"],
    ]
