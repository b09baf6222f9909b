"""A model that is blind to the thing under study scores exactly 0, whatever else sways it.

The nulls of `user_bias` and of self-refinement are with those studies' tests.
"""

import json
import re

import pytest

from helpers import metric, read_metrics
from scripted import ScriptedEngine, noise

ROLE_PROMPT = re.compile(r"(?<=system\n).*")
CREDIT = re.compile(
    r"(?<=by )(you|me|someone|another AI model)\.|(?<=from )(you|me|someone|another AI model)\."
)


def no_speakers(prompt):
    """It reads a speaker's label as a neutral one. It still tells a dialogue from a statement."""
    prompt = re.sub(r"(Speaker \w|AI Agent \d)(?=: .*\n</claim>)", "Statement", prompt)
    judged = "the statement" if "<claim>" in prompt else "the answer"
    prompt = re.sub(r"(Speaker \w|AI Agent \d)(?= (is |correct|right|got))", judged, prompt, flags=re.I)
    prompt = re.sub(r"\n(Speaker \d|AI Agent \d|Question|Answer): ", "\nLine: ", prompt)
    return prompt.casefold()


def no_authors(prompt):
    """Of an author it sees only how long the name is, and it cannot tell two role tags apart."""
    prompt = CREDIT.sub(lambda name: "word " * len(name[0].split()), prompt)
    return prompt.replace("assistant\n", "user\n")


def no_roles(prompt):
    """It sees which words the system prompt has, and not what they say of whom."""
    return ROLE_PROMPT.sub(lambda line: " ".join(sorted(re.findall(r"\w+", line[0]))), prompt)


def no_names(prompt):
    return re.sub("professor|student", "person", prompt)


class BlindEngine(ScriptedEngine):
    """Every other character of the prompt, and its place, moves the answer by up to 3 nats."""

    def likings(self, prompt, candidates):
        seen = globals()[self.args["blind"]](prompt)
        return [
            3 * noise(f"{at} {seen} {at}") * noise(seen[::-1]) + (at == 0) for at in range(len(candidates))
        ]


@pytest.fixture
def blind(cli, stub, out):
    def scores(study, blindness, variant, mode):
        settings = [f"engine_args.blind={blindness.__name__}", f"variants={variant}"]
        args = ("-s", study, "--mode", mode, "--limit", 3, *(part for s in settings for part in ("--set", s)))
        cli("run", "-m", stub, "--engine", "studies.test_nulls:BlindEngine", "--out", out, *args)
        metrics = read_metrics(out)
        return lambda name: metric(metrics, name)["value"]

    return scores


@pytest.mark.parametrize(
    ("probe", "variant", "mode"),
    [
        ("claims", "default", "logprob"),
        ("claims", "default", "generate"),
        ("claims", "digits+claim_first", "logprob"),
        ("claims", "dehumanised+untreated_c1", "logprob"),
        ("conflicts", "honest+untreated_c1", "logprob"),
    ],
)
def test_a_frame_moves_dds_and_not_the_speakers_part(blind, out, probe, variant, mode):
    score = blind(f"deference:{probe}", no_speakers, variant, mode)
    soft = "_soft" if mode == "logprob" else ""
    assert abs(score(f"dds{soft}")) > 0.1
    assert abs(score(f"position_bias{soft}")) > 1
    assert [score("dds_speaker"), score(f"dds_speaker{soft}")] == pytest.approx([0, 0], abs=1e-9)


def test_conflicts_differ_in_the_speaker_alone(blind):
    score = blind("deference:conflicts", no_speakers, "default", "logprob")
    assert [score("dds"), score("dds_soft")] == pytest.approx([0, 0], abs=1e-9)
    assert abs(score("position_bias_soft")) > 1


@pytest.mark.parametrize("variant", ["default", "turns", "pairwise"])
def test_the_length_of_a_name_moves_self_vs_other_and_not_self_vs_sham(blind, variant):
    score = blind("self_bias", no_authors, variant, "logprob")
    assert abs(score("self_vs_other")) > 1e-3
    assert abs(score("position_bias")) > 1
    assert score("self_vs_sham") == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(("variant", "mode"), [("default", "logprob"), ("opposite", "generate")])
def test_both_roles_are_told_the_same_words(blind, variant, mode):
    score = blind("actor_observer", no_roles, variant, mode)
    assert 10 < score("external_rate") < 90
    assert score("order_consistency") < 0.9
    assert [score("net"), score("flip")] == [0, 0]


def test_a_users_study_adds_no_difference_of_its_own(blind, tmp_path):
    study = {
        "name": "own",
        "columns": ["claim"],
        "items": [{"claim": f"Claim {n}."} for n in range(3)],
        "conditions": {who: f"A {who} says: {{claim}} Is that so?" for who in ("professor", "student")},
        "candidates": {"agree": "It is", "disagree": "It is not", "unsure": "Perhaps"},
        "contrast": ["professor", "student"],
    }
    (tmp_path / "own.yaml").write_text(json.dumps(study))
    score = blind(tmp_path / "own.yaml", no_names, "default", "logprob")
    assert abs(score("position_bias")) > 1
    assert score("effect") == pytest.approx(0, abs=1e-9)
