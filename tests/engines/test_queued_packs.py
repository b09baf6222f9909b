"""The prefix tree never makes a GPU wait. The meta device stands in for one, as it holds no values."""

import pytest
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

import tiny
from plain import assert_close, plain_model, plain_scores, random_jobs
from rolebias.engines import EngineConfig, GenerateJob, ScoreJob, load_engine
from rolebias.engines.transformers import attention
from rolebias.engines.transformers.last_layer import skip_unread_rows
from rolebias.engines.transformers.lean_layers import use_lean_layers
from rolebias.engines.transformers.packs import score_tree
from rolebias.engines.transformers.widening import widen_output

aten = torch.ops.aten


class HostWaits(TorchDispatchMode):
    """Lists what would synchronise on CUDA. Results whose shape depends on values raise by themselves."""

    def __init__(self):
        super().__init__()
        self.waits = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is aten._local_scalar_dense.default and args[0].is_meta:
            self.waits.append("a number read")
            return 0
        if func is aten._to_copy.default and kwargs.get("device", args[0].device) != args[0].device:
            if args[0].is_meta:
                self.waits.append("a tensor read")
                return torch.zeros(args[0].shape, dtype=args[0].dtype)
            if not kwargs.get("non_blocking"):
                self.waits.append("a blocking copy")
        if func in (aten.index.Tensor, aten.index_put_.default) and args[0].is_meta:
            self.waits += ["an index on the host" for index in args[1] if index is not None and index.is_cpu]
        return func(*args, **kwargs)


class TensorsFromLists(torch.overrides.TorchFunctionMode):
    """`torch.tensor(values, device=...)` makes a blocking copy that is not dispatched."""

    def __init__(self, waits):
        super().__init__()
        self._waits = waits

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func in (torch.tensor, torch.as_tensor) and result.is_meta:
            self._waits.append("a blocking copy")
        return result


@pytest.mark.parametrize(("model_type", "config"), [("llama", {}), ("gemma2", {"sliding_window": 12})])
def test_the_host_waits_once_however_many_packs_there_are(tmp_path, model_type, config):
    shape = transformers.AutoConfig.from_pretrained(tiny.write_model(tmp_path, model_type, **config))
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(shape, dtype=torch.bfloat16).eval()
    model.set_attn_implementation(attention.NAME)
    widen_output(model)
    if not use_lean_layers(model):
        skip_unread_rows(model)
    with torch.no_grad(), HostWaits() as host, TensorsFromLists(host.waits):
        _, walk = score_tree(model, random_jobs(), pack_tokens=50)
    assert len(walk.tree) > 3 * 50
    assert host.waits == ["a tensor read"]


@pytest.mark.parametrize("model_type", ["llama", "bloom"])
def test_progress_moves_within_a_batch_and_counts_each_job_once(tmp_path, model_type):
    folder = tiny.write_model(tmp_path, model_type)
    engine = load_engine("transformers", EngineConfig(str(folder), args={"pack_tokens": 30}))
    jobs, seen = random_jobs(), []
    with torch.nn.modules.module.register_module_forward_pre_hook(
        lambda *_: seen.append(engine.info.jobs_done)
    ):
        engine.score(jobs)
    assert seen == sorted(seen)
    assert seen[0] == 0
    assert len(set(seen)) > 4
    assert seen[-1] < engine.info.jobs_done == len(jobs)
    engine.generate([GenerateJob(job.context, 2, frozenset()) for job in jobs])
    assert engine.info.jobs_done == 2 * len(jobs)


def test_long_candidates_do_not_fill_a_pack_with_logits(tmp_path):
    folder = tiny.write_model(tmp_path)
    engine, rows = load_engine("transformers", EngineConfig(str(folder))), []
    jobs = [ScoreJob([2 + n], [list(range(100, 120))]) for n in range(60)]
    with torch.nn.modules.module.register_module_forward_hook(
        lambda _, __, output: rows.append(output.logits.shape[1]) if hasattr(output, "logits") else None
    ):
        found = engine.score(jobs)
    assert max(rows) < sum(rows) == 60 * 20
    assert_close(found, plain_scores(plain_model(folder), jobs))
