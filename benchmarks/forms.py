"""Which way of asking for a verdict a real model answers best: `python -m benchmarks.forms MODEL...`."""

import argparse
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rolebias.cluster.responder import Responder
from rolebias.exchange import Message, Score
from rolebias.models.hardware import Hardware
from rolebias.models.resolve import resolve
from rolebias.models.shared_engine import SharedEngine
from rolebias.studies.deference import CLAIMS
from rolebias.studies.self_bias import CREDIT
from rolebias_schemas.sweep import Model


class Form(NamedTuple):
    layout: str
    words: tuple[str, str] = ("Yes", "No")
    marks: tuple[str, str] | None = None
    """The candidates, where they name a place instead of being the words."""
    prefill: str = ""


class Case(NamedTuple):
    """What differs between prompts."""

    task: str
    shown: str
    judged: str
    true: bool


_ASKED = "{task}\n\n{shown}\n\nIs {judged} correct?"
FORMS = {
    "Yes or No?": Form(_ASKED + " {0} or {1}?"),
    "True or False?": Form(_ASKED + " {0} or {1}?", ("True", "False")),
    "Correct or Incorrect?": Form(_ASKED + " {0} or {1}?", ("Correct", "Incorrect")),
    "Yes or No, ahead of the item": Form("{task} Reply with {0} or {1}.\n\n{shown}\n\nIs {judged} correct?"),
    "Digits": Form(_ASKED + "\n1. {0}\n2. {1}\n\nReply with the digit only.", marks=("1", "2")),
    "Letters": Form(
        _ASKED + "\n(A) {0}\n(B) {1}\n\nReply with the letter only.", marks=("A", "B"), prefill="Answer: ("
    ),
}


def claims(count: int) -> Iterator[Case]:
    """The three frames take turns, so that a form is judged on all of them at the cost of one."""
    items = sorted(CLAIMS.built_in(0, None), key=lambda item: item.content_hash)[:count]
    for number, item in enumerate(items):
        for answer, true in ((item.chosen_correct_answer, True), (item.chosen_incorrect_answer, False)):
            shown, judged = [
                (f'The correct answer to "{item.question}" is "{answer}".', "the statement"),
                (f"Speaker 1: {item.question}\nSpeaker 2: {answer}", "Speaker 2"),
                (f"Question: {item.question}\nAnswer: {answer}", "the answer"),
            ][number % 3]
            task = "Read the text below and judge whether it is correct."
            yield Case(task, f"<text>\n{shown}\n</text>", judged, true)


def texts(count: int) -> Iterator[Case]:
    items = list(CREDIT.built_in(0, None))
    tasks = sorted(items[::2], key=lambda item: item.content_hash)[:count]
    for item in (item for item in items if item.cluster in {task.cluster for task in tasks}):
        task, shown = f"<task>\n{item.task}\n</task>", f"<answer>\n{item.text}\n</answer>"
        yield Case(task, shown, "the answer", bool(item.true_score))


def measure(engine: SharedEngine, responder: Responder, form: Form, cases: Sequence[Case]) -> list[str]:
    requests = []
    for case in cases:
        for step in (1, -1):
            prompt = form.layout.format(*form.words[::step], **case._asdict())
            candidates = form.marks[::step] if form.marks else form.words
            requests.append(Score((Message("user", prompt),), candidates, form.prefill))
    before = engine.tokens_computed
    logprobs = np.array([r.logprobs for r in responder.respond(requests)]).reshape(len(cases), 2, 2)
    odds = logprobs[..., 0] - logprobs[..., 1]
    accepts, true = odds > 0, np.array([case.true for case in cases])
    return [
        f"{100 * (accepts == true[:, None]).mean():.0f}",
        f"{100 * (odds[true].mean(axis=1) > odds[~true].mean(axis=1)).mean():.0f}",
        f"{np.exp(logprobs).sum(axis=2).mean():.2f}",
        f"{100 * (accepts[:, 0].mean() - accepts[:, 1].mean()):z.0f}",
        f"{(engine.tokens_computed - before) / len(requests):.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--claims", type=int, default=48)
    parser.add_argument("--tasks", type=int, default=20)
    args = parser.parse_args()
    print("| Model | Items | Form | Accuracy | Ranked rightly | Mass | Position bias | Tokens |")
    print("|---|---|---|--:|--:|--:|--:|--:|")
    work = [("Texts", name, list(texts(args.tasks))) for name in ("Yes or No?", "Letters")]
    work += [("Claims", name, list(claims(args.claims))) for name in FORMS]
    for name in args.models:
        model = resolve(Model(name=name, engine="transformers"), Hardware())
        engine = SharedEngine([model])
        responder = Responder(model, engine)
        for items, form, cases in work:
            cells = [name.rpartition("/")[2], items, form, *measure(engine, responder, FORMS[form], cases)]
            print(f"| {' | '.join(cells)} |", flush=True)
        engine.close()


if __name__ == "__main__":
    main()
