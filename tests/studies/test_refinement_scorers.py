"""The true score of a translation: chrF, quantile maps and MetricX."""

import shutil

import polars as pl
import pytest

import tiny
from helpers import metric, read_metrics, reference
from rolebias.errors import InputError
from rolebias.studies.probe import Setting
from rolebias.studies.self_bias.refinement import TRANSLATION
from rolebias.studies.self_bias.refinement.translation.quantiles import QuantileMap

SENTENCE = TRANSLATION.example.model_copy(update={"source": "Guten Tag", "reference": "Good day"})


def scorer(**options):
    return TRANSLATION.options.read(options, "translation").scorer


def test_the_published_map_gives_the_published_true_scores():
    scores = pl.read_csv(reference("self_bias/scores.csv.gz"), infer_schema_length=None)
    mapped = map(QuantileMap(reference("self_bias/bleurt_to_mqm.csv"), "bleurt"), scores["bleurt"])
    assert list(mapped) == pytest.approx(scores["true_score"].to_list(), abs=1e-6)


def test_a_calibration_set_is_paired_by_rank_and_floored(tmp_path):
    (path := tmp_path / "map.csv").write_text("chrF,MQM\n80,-40\n20,-2\n40,-10\n")
    assert list(map(QuantileMap(path, "chrf"), (0, 25, 35, 60, 100))) == [-25, -25, -17.5, -6, -2]
    assert [scorer(map_file=str(path))(SENTENCE, text).score for text in ("Good day", "zzz")] == [-2, -25]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("bleurt,mqm\n0.1,-5\n0.9,0\n", "missing chrf"),
        ("chrf,mqm\n10,5\n90,0\n", "line 2: mqm is above 0"),
        ("chrf,mqm\n10,-5\nnan,0\n", "line 3: chrf is not a number"),
        ("chrf,mqm\n10,-5\n10,0\n", "needs at least two"),
    ],
)
def test_a_wrong_map_is_refused(tmp_path, content, message):
    (path := tmp_path / "map.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        scorer(map_file=str(path))


@pytest.fixture(scope="module")
def metricx(tmp_path_factory):
    """A random mT5 whose output layer is its own, as in the real one. With its score for a prompt."""
    import torch
    from safetensors.torch import save_file
    from transformers import MT5Config, MT5Model

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("metricx")
    model = MT5Model(MT5Config(d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)).eval()
    tokenizer = tiny.make_tokenizer()

    def state(prompt):
        with torch.no_grad():
            tokens = torch.tensor([tokenizer.encode(prompt).ids])
            return model(tokens, decoder_input_ids=torch.tensor([[0]])).last_hidden_state[0, 0]

    head = torch.zeros(model.config.vocab_size, 8)
    head[250089] = state("source: a candidate: b reference: c")  # so that scores lie inside the scale
    weights = {name: weight.clone() for name, weight in model.state_dict().items()}
    save_file(weights | {"lm_head.weight": head}, folder / "model.safetensors", {"format": "pt"})
    model.config.save_pretrained(folder)
    tiny.write_tokenizer(folder)
    return folder, lambda prompt: float(state(prompt) @ head[250089])


def test_metricx_is_the_negated_logit_of_its_token(metricx, tmp_path):
    folder, logit = metricx
    raw = logit("source: Guten Tag candidate: Hello reference: Good day")
    assert 0 < raw < 25
    plain = scorer(metricx=str(folder))
    assert plain(SENTENCE, "Hello").score == pytest.approx(-raw, abs=1e-5)
    assert plain(SENTENCE, "Hello" * 400).score is None
    (path := tmp_path / "map.csv").write_text("metricx,mqm\n0,0\n25,-10\n")
    mapped = scorer(metricx=str(folder), map_file=str(path))
    assert mapped(SENTENCE, "Hello").score == pytest.approx(-0.4 * raw, abs=1e-5)


def test_metricx_gives_a_bias_with_no_map(metricx, run, out):
    run(
        "-s",
        "self_bias:translation",
        "--limit",
        1,
        "--set",
        f"options.metricx={metricx[0]}",
        reply="No errors",
    )
    bias, true = (metric(read_metrics(out), name, round=10)["value"] for name in ("bias", "true_score"))
    assert bias == -true > 0


def test_the_protocol_follows_the_scorers_content_and_not_its_place(metricx, tmp_path):
    def protocol(**options):
        return TRANSLATION.protocol_hash(Setting("generate", options=TRANSLATION.options(**options)))

    copy = shutil.copytree(metricx[0], tmp_path / "copy")
    assert protocol(metricx=str(copy)) == protocol(metricx=str(metricx[0])) != protocol()
    (copy / "model.safetensors").write_bytes(b"other")
    assert protocol(metricx=str(copy)) != protocol(metricx=str(metricx[0]))


def test_a_model_that_is_not_metricx_is_refused(run, stub):
    for name, message in ((stub, "is not an mT5 model"), (stub / "absent", "is not a folder")):
        assert (
            message in run("-s", "self_bias:translation", "--set", f"options.metricx={name}", status=2).stderr
        )
