"""The benchmark's own guards. Nothing here is timed."""

import math

import pytest

from benchmarks.engines import check_agreement
from benchmarks.workload import Workload, write_random_model
from rolebias.engines import load_engine
from rolebias.engines.tree import PrefixTree, scored_sequences


@pytest.mark.parametrize(("dtype", "gap"), [("float32", 0.002), ("float32", math.nan), ("bfloat16", 0.6)])
def test_no_time_is_reported_for_values_that_differ(dtype, gap):
    assert check_agreement([[-1, -2]], [[-1, -2.0005]], dtype) == pytest.approx(0.0005)
    with pytest.raises(SystemExit, match="no time is reported"):
        check_agreement([[-1, -2]], [[-1, -2 - gap]], dtype)


def test_a_random_model_needs_no_download_and_no_batch_repeats_a_prompt(tmp_path):
    work = Workload(
        str(write_random_model("tiny", tmp_path, "cpu")), "auto", 0, None, None, scale=1, repeats=3
    )
    batches = work.batches("user_assistant", 10)
    assert [len(batch) for batch in batches] == [50] * 4
    assert len({tuple(job.context) for batch in batches for job in batch}) == 200
    assert all(map(math.isfinite, load_engine("transformers", work.config).score(batches[0])[0]))


@pytest.mark.parametrize(("study", "saving"), [("deference", 5.5), ("user_assistant", 2.4)])
def test_the_default_prompts_share_most_of_their_tokens(smol, study, saving):
    sequences = scored_sequences(Workload(str(smol), "auto", 0, None, None, 1, 3).batches(study, 10)[0])
    assert sum(map(len, sequences)) > saving * len(PrefixTree(sequences))
