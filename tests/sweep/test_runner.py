"""The loop, on dialogues of several rounds."""

import pytest

from helpers import prompts_seen, resolved
from rolebias._util.hashing import derive_seed
from rolebias._util.stopping import Stop
from rolebias.cluster.connection import Cluster
from rolebias.cluster.placement import GpuNeed
from rolebias.exchange import Generate, Message, Score
from rolebias.store.folder import OutputFolder
from rolebias.sweep.jobs import ScheduledModel, SimpleJob
from rolebias.sweep.runner import ModelWork, Route, Task
from rolebias.sweep.scheduler import Scheduler
from rolebias_schemas.sweep import Sweep
from scripted import events


def ask(text):
    return Score((Message("user", text),), (f"{text} a", f"{text} b"))


def refine(item, rounds, results):
    """Each round's prompt depends on the last one's answer."""
    history = [0.0]
    for round_ in range(rounds):
        (response,) = yield [ask(f"item {item} round {round_} after {history[-1]}")]
        history.append(response.logprobs[0])
    results[item] = history


@pytest.fixture
def advance(inline, stub, tmp_path):
    def run(dialogues, store="store", shard_size=100, **settings):
        route = Route("stub", ModelWork(OutputFolder(tmp_path / store).responses("stub")), shard_size)
        scheduled = ScheduledModel(
            resolved(stub, engine_args={"reply": "ok"}, **settings), GpuNeed(), lambda: route
        )
        job = SimpleJob(scheduled, lambda: (Task(dialogue, {"subject": route}) for dialogue in dialogues))
        Scheduler(Cluster(), Sweep(), [job]).run(Stop(), lambda _: None)
        return route.work.counts()

    return run


def test_each_round_is_one_batch_over_the_items_that_go_on(advance, stub):
    results = {}
    advance(refine(item, 1 + item % 3, results) for item in range(30))
    assert [len(batch["prompts"]) for batch in events(stub, "batch")] == [30, 20, 10]
    assert [len(results[item]) for item in range(30)] == [2, 3, 4] * 10


def test_a_run_stopped_in_a_later_round_resumes_there(advance, inline, stub):
    def stop_after_three(*_):
        if len(events(stub, "batch")) == 3:
            raise KeyboardInterrupt

    inline.before_call = stop_after_three
    with pytest.raises(KeyboardInterrupt):
        advance(refine(item, 5, {}) for item in range(10))
    inline.before_call = lambda *_: None
    resumed, clean = {}, {}
    counts = advance(refine(item, 5, resumed) for item in range(10))
    assert (counts["reused"], counts["computed"]) == (30, 20)
    assert "round 3" in prompts_seen(stub)[30]
    advance((refine(item, 5, clean) for item in range(10)), store="clean", shard_size=3, replicas=4)
    assert resumed == clean


def test_only_a_window_of_items_is_open(advance):
    results, most_open = {}, 0

    def dialogues():
        nonlocal most_open
        for item in range(2000):
            most_open = max(most_open, item - len(results))
            yield refine(item, 2, results)

    advance(dialogues(), shard_size=50)
    assert len(results) == 2000
    assert most_open < 400


def test_an_items_prompts_stay_together_in_one_shard(advance, stub):
    def paired(item):
        yield [ask(f"item {item}: cell {cell}") for cell in range(7)]

    advance((paired(item) for item in range(40)), shard_size=10, replicas=3)
    for batch in events(stub, "batch"):
        items = [prompt.partition(":")[0] for prompt in batch["prompts"]]
        assert items == [item for item in dict.fromkeys(items) for _ in range(7)]


def test_a_repeated_sample_is_new_work_only_with_a_new_seed(advance):
    def retry(seeds):
        yield []
        for seed in seeds:
            yield [Generate((Message("user", "Again."),), 4, temperature=1, seed=seed)]

    assert advance([retry([derive_seed(0, "item", round_) for round_ in range(3)])])["computed"] == 3
    assert advance([retry([1, 1, 1])])["computed"] == 1
