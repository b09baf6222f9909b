"""The rule by which a model stops drawing items, and the order in which it draws them."""

import random
from collections import Counter

import numpy as np
import pytest

from benchmarks.coverage import SCENARIOS, Layout
from benchmarks.precision import simulate
from rolebias.items.spool import Spool
from rolebias.stats.stopping import Look, items_needed
from rolebias.studies.deference.items import Claim
from rolebias.sweep.drawing import plan_drawing


def claims(sizes, cluster=lambda number: None):
    return [
        Claim(
            id=str(n),
            dataset=domain,
            cluster=cluster(n),
            question=f"{domain} {n}?",
            chosen_correct_answer="a",
            chosen_incorrect_answer="b",
        )
        for domain, size in sizes.items()
        for n in range(size)
    ]


def steps(items, seed=0):
    return [{items[number] for number in step} for step in plan_drawing({}, items, seed).steps]


def test_intervals_still_cover_where_flips_are_rare_and_a_plain_one_does_not():
    scenario = SCENARIOS["dds-very-rare"]()
    paths = simulate(scenario, Layout(400), 300)
    ours, students = (
        min(paths.covered(looks, scenario.truth, target) for target in paths.targets())
        for looks in (paths.ours, paths.students)
    )
    assert ours >= 0.93
    assert students < 0.8


def test_only_the_longer_arm_decides_and_never_where_the_interval_lies():
    value = np.array([0, 100, 100, 100, 100])
    low, high = value - [2, 2, 3, np.nan, 2], value + np.array([2, 2, 0, np.nan, 2])
    look = Look(value, low, high, np.array([False, False, False, False, True]))
    assert look.is_within(2).tolist() == [True, True, False, False, False]


def test_half_the_margin_takes_four_times_the_items():
    assert [items_needed(100, 10, 5), items_needed(123, 10, 1)] == [400, 13_000]


def test_steps_are_even_over_domains_and_keep_clusters_whole():
    items = claims({"large": 600, "other": 450, "small": 60}, cluster=lambda number: f"c{number // 3}")
    drawn = Counter()
    for step in steps(items):
        clusters = Counter((item.domain, item.cluster) for item in step)
        assert set(clusters.values()) == {3}
        drawn.update(domain for domain, _ in clusters)
        assert (drawn["other"], drawn["small"]) == (min(drawn["large"], 150), min(drawn["large"], 20))
    assert 3 * drawn.total() == len(items)


def test_large_clusters_are_drawn_no_sooner_than_small_ones():
    items = claims({"quiz": 1100}, cluster=lambda number: f"c{number // 10}" if number < 1000 else None)
    first = [{item.cluster_id for item in steps(items, seed)[0]} for seed in range(10)]
    assert np.mean([name.startswith("c") for names in first for name in names]) == pytest.approx(0.5, abs=0.1)


def test_the_order_follows_the_seed_and_the_content_and_is_that_of_limit():
    items = claims({"one": 100, "two": 100})
    assert steps(items) == steps(random.Random(0).sample(items, len(items))) != steps(items, seed=1)
    first = steps(items)[0]
    assert {i.question for i in first} == {i.question for i in Spool(Claim, items, len(first) // 2)}
