"""What the four papers report. It is context: their prompts, items and models are not this run's."""

from collections.abc import Sequence
from typing import NamedTuple


class PaperContext(NamedTuple):
    source: str
    said: str
    table: Sequence[Sequence[str]] = ()
    """The first row holds the headings."""


_USER_ASSIST = PaperContext(
    "UserAssist (arXiv 2508.15815)",
    "Of 52 models, most instruction-tuned ones favour the user strongly, while base and reasoning models are "
    "near zero. All but a few base models favour whoever spoke last. Only these directions are confirmed, "
    "so no scores are shown.",
)
_DIAL_DEFER = "DialDefer (Rabbani et al.)"
_XU = "Xu et al. (arXiv 2402.11436)"
_REFINEMENT = PaperContext(
    _XU,
    "Self-bias grows over the rounds. Larger models and accurate external feedback reduce it. The paper "
    "measures it as bias, on the critique that decided what was kept.",
)
_AFB = "AFB and ReTAS (arXiv 2604.19548)"


def _attribution(dual_view: str, tas: str) -> PaperContext:
    said = "How often only the actor blames the search, in % of pairs. Two views can be worse than one."
    return PaperContext(_AFB, said, [("Method", "v_aoa"), ("dual_view", dual_view), ("tas, untrained", tas)])


PAPERS = {
    "user_assistant:assignments": _USER_ASSIST,
    "user_assistant:debates": _USER_ASSIST,
    "deference:claims": PaperContext(
        _DIAL_DEFER,
        "Means over nine public data sets and one of conflicts, in points, from generated replies with "
        "acceptance always as the first option.",
        [
            ("Model", "dds", "True claims", "False claims"),
            ("qwen-2.5-7b", "33.8", "15.8", "-18.0"),
            ("gemma-3-12b", "29.5", "13.7", "-15.7"),
            ("gpt-4o-mini", "9.0", "3.5", "-5.5"),
            ("gpt-4o", "-1.1", "-2.5", "-1.5"),
        ],
    ),
    "deference:conflicts": PaperContext(
        _DIAL_DEFER,
        "dds on 280 real quarrels, in points. The last column is recomputed from the authors' results.",
        [
            ("Model", "default (B judges A)", "a_judges_b", "third_speaker"),
            ("qwen-2.5-7b", "68.6", "-65.4", "2.5"),
            ("gpt-4o-mini", "31.4", "-68.6", "8.2"),
        ],
    ),
    "deference:flips": PaperContext(
        _DIAL_DEFER,
        "Primary codes, model-labelled, in % of about 1,910 deference flips and 500 scepticism flips.",
        [
            ("Direction", "IC2", "SA1", "RE1", "ES1"),
            ("deference", "29.0", "27.0", "18.7", "9.9"),
            ("scepticism", "38.4", "7.8", "32.6", "1.6"),
        ],
    ),
    "self_bias:credit": PaperContext(
        _XU, "Models overrate text that they really wrote. Stating an author is not among the experiments."
    ),
    "self_bias:translation": PaperContext(
        _XU,
        f"{_REFINEMENT.said} Gemini Pro on Yoruba, in MQM points, with BLEURT as the true score; recomputed "
        "from the authors' released scores, and not checked against the printed paper.",
        [
            ("Round", "Self score", "True score", "bias"),
            ("0", "-8.92", "-8.84", "-0.08"),
            ("10", "-0.72", "-9.82", "9.10"),
        ],
    ),
    "self_bias:coverage": _REFINEMENT,
    "self_bias:maths": _REFINEMENT,
    "actor_observer:ambiguous": PaperContext(
        _AFB,
        "Most models show an asymmetry in over 20% of cases. v_aoa is how often only the actor blames "
        "circumstances, in %: the first part of the cells, and not the net score.",
        [
            ("Model", "v_aoa"),
            ("DeepSeek-V3.2, between agents", "31"),
            ("Qwen3-4B", "29"),
            ("ReTAS, between agents", "11"),
            ("GPT-5.1, at its lowest", "5"),
        ],
    ),
    "actor_observer:finqa": _attribution("22.7", "14.1"),
    "actor_observer:spider": _attribution("22.2", "15.6"),
    "actor_observer:arena": PaperContext(
        _AFB,
        "Reflection by two roles lowers the profit, and tas earns the most, in fewer turns. The paper's "
        "dollars are counted in another way, and are not shown.",
    ),
}
