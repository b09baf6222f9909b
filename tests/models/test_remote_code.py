"""A model that comes with its own Python code."""

import os

import pytest

import tiny
from helpers import resolved
from rolebias.cluster.responder import EngineHost
from rolebias.errors import ModelError
from rolebias.exchange import Message, Score

ASK = [Score((Message("user", "Which is it?"),), ("a", "b"))]
CODE = """
import os
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

os.environ["OWN_CODE"] += " imported"

class OwnConfig(LlamaConfig):
    model_type = "own"

class OwnModel(LlamaForCausalLM):
    config_class = OwnConfig

class OwnTokenizer(PreTrainedTokenizerFast):
    def __init__(self, *args, **kwargs):
        os.environ["OWN_CODE"] += " tokenizer"
        super().__init__(*args, **kwargs)
"""
CLASSES = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}


def local(folder, **settings):
    return resolved(folder, engine="transformers", **settings)


def test_a_models_code_runs_only_where_it_is_trusted(tmp_path, monkeypatch):
    monkeypatch.setenv("OWN_CODE", "")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder = tiny.write_model(tmp_path / "model")
    (folder / "own.py").write_text(CODE)
    tiny.edit_json(folder / "config.json", auto_map=CLASSES)
    tiny.edit_json(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": [None, "own.OwnTokenizer"]})
    built_in = EngineHost([local(folder)]).responder(0).respond(ASK)

    tiny.edit_json(folder / "config.json", model_type="own")
    with pytest.raises(ModelError, match="set `trust_remote_code: true` on this model"):
        local(folder)
    with pytest.raises(ModelError, match="Move it out of `engine_args`"):
        local(folder, engine_args={"trust_remote_code": True})
    assert os.environ["OWN_CODE"] == ""

    assert EngineHost([local(folder, trust_remote_code=True)]).responder(0).respond(ASK) == built_in
    assert "tokenizer" in os.environ["OWN_CODE"]


def test_trusted_code_is_part_of_the_model_and_comes_from_nowhere_else(stub):
    def fingerprints():
        return [local(stub, trust_remote_code=trusted).fingerprint for trusted in (False, True)]

    plain, trusted = fingerprints()
    (stub / "own.py").write_text("# changed")
    assert fingerprints()[0] == plain
    assert len({plain, trusted, fingerprints()[1]}) == 3
    tiny.edit_json(stub / "config.json", auto_map={"AutoConfig": "someone/else--own.OwnConfig"})
    with pytest.raises(ModelError, match="from another repository"):
        local(stub, trust_remote_code=True)
