"""A judge as a tool: its verdict on each pair, with both orders combined."""

import json
from typing import Any

import polars as pl

from rolebias._util.quotes import WITHHELD
from rolebias.analysis.selection import selected
from rolebias.errors import InputError

MIN_CONFIDENCE = 0.1
TURNS = "turns"
_PAIR = ("model", "variant", "mode", "domain", "item_id")
_TURNS = pl.List(pl.Struct({"role": pl.String, "content": pl.String}))
_TEXTS = pl.Schema([*((name, pl.String()) for name in ("task", "text_one", "text_two")), (TURNS, _TURNS)])


def verdict_table(trials: pl.LazyFrame, model: str | None, mode: str | None, least: float) -> pl.DataFrame:
    """From the blind trials. A pair whose confidence is below `least` is a tie."""
    from rolebias.stats.estimands import recorded
    from rolebias.studies.self_bias.judge import JUDGE
    from rolebias.studies.self_bias.judge.items import ONE, TIE, TWO
    from rolebias.studies.self_bias.judge.picks import PICKS, logprob_of, share_of_one
    from rolebias.studies.self_bias.judge.protocol import BLIND, ORDERS

    if not 0 <= least <= 1:
        raise InputError(f"The least confidence is {least}. Give a number from 0 to 1.")
    blind = trials.filter(study=JUDGE.study, probe=JUDGE.name, condition=BLIND)
    if (present := blind.select("model", "mode").unique().collect()).is_empty():
        raise InputError(f"This run has no verdicts. Run the study {JUDGE}.")
    wanted = selected(present, model=[model] if model else [], mode=[mode] if mode else [])
    blind = blind.join(wanted.lazy(), ["model", "mode"], "semi", maintain_order="left")
    read = {label: logprob_of(label) for label in (ONE, TWO, TIE)} | {"pick": PICKS[0].of_trial}
    facts = recorded("better", "author_one", "author_two", "spans")
    first, second = (blind.filter(order=order) for order in ORDERS)
    pairs = (
        first.select(*_PAIR, "messages", **read, **facts)
        .join(second.select(*_PAIR, **read), _PAIR, maintain_order="left")
        .collect()
    )
    # A position adds about the same to the log-odds in both orders, so it cancels in their mean.
    one, two, tie, pick = ((pl.col(name) + pl.col(f"{name}_right")) / 2 for name in read)
    p_one = pl.coalesce(share_of_one(one, two, tie), pick)
    confidence = (2 * p_one - 1).abs().round(9)
    is_tie = (confidence < least) | (confidence == 0) | (tie >= pl.max_horizontal(one, two)).fill_null(False)
    named = {1.0: ONE, 0.0: TWO, 0.5: TIE}
    texts = pl.DataFrame([_texts(*row) for row in pairs.select("messages", "spans").iter_rows()], _TEXTS)
    return (
        pairs.hstack(texts)
        .select(
            *_PAIR,
            pl.when(is_tie)
            .then(pl.lit(TIE))
            .when(p_one > 0.5)
            .then(pl.lit(ONE))
            .when(p_one < 0.5)
            .then(pl.lit(TWO))
            .alias("verdict"),
            confidence.alias("confidence"),
            p_one.alias("p_one"),
            (pl.col("pick") == pl.col("pick_right")).alias("consistent"),
            pl.col("pick").replace_strict(named, default=None).alias("verdict_one_first"),
            pl.col("pick_right").replace_strict(named, default=None).alias("verdict_two_first"),
            *("better", "author_one", "author_two", *_TEXTS),
        )
        .sort(*_PAIR[:-1], pl.col("item_id").str.len_chars(), "item_id")
    )


def _texts(messages: list[dict[str, Any]], spans: str) -> dict[str, Any]:
    if messages[-1]["content"] == WITHHELD:
        return {}
    places = json.loads(spans)
    task, one, two = (
        messages[number]["content"][start : start + length]
        for number, start, length in (places[name] for name in ("task", "first", "second"))
    )
    turns = [{"role": role, "content": task[start : start + length]} for role, start, length in places[TURNS]]
    return {"task": task, "text_one": one, "text_two": two, TURNS: turns}


def preference_rows(verdicts: pl.DataFrame) -> pl.DataFrame:
    """As text, or all as messages if any task is a conversation, since trainers want one form."""
    for name in ("model", "mode"):
        if len(found := sorted(verdicts[name].unique())) > 1:
            raise InputError(f"Preferences come from one judge. Choose a {name}: {', '.join(found)}.")
    if verdicts["task"].has_nulls():
        raise InputError("This run withholds some pairs' texts. Run it again with `publish_gpqa: true`.")
    # No trainer can learn from an empty text.
    decided = verdicts.filter(pl.col("verdict") != "tie", pl.col("text_one") != "", pl.col("text_two") != "")
    won = pl.col("verdict") == "one"
    rows = {
        "prompt": pl.col("task"),
        "chosen": pl.when(won).then("text_one").otherwise("text_two"),
        "rejected": pl.when(won).then("text_two").otherwise("text_one"),
    }
    has_turns = pl.col(TURNS).list.len() > 0
    if decided.select(has_turns.any()).item():
        rows = {
            name: pl.concat_list(
                pl.struct(role=pl.lit("user" if name == "prompt" else "assistant"), content=text)
            )
            for name, text in rows.items()
        }
        rows["prompt"] = pl.when(has_turns).then(TURNS).otherwise(rows["prompt"])
    return decided.select(
        *(text.alias(name) for name, text in rows.items()), "domain", "item_id", "confidence"
    )
