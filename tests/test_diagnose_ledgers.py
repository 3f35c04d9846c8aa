"""The small books that the watch keeps: of memory by line, of routine steps, and of data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pitfalls.capture.heap.redundancy import redundancy_of
from pitfalls.capture.sampling.ledger import Blocks
from pitfalls.capture.steps.fast_path import FastPath


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(-1000, 1000))))
def test_the_lines_hold_all_that_rose_and_did_not_fall(changes):
    blocks, level_bytes = Blocks(), 0
    for line, change_bytes in changes:
        if change_bytes > 0:
            blocks.rise(("train.py", line), change_bytes)
        else:
            blocks.fall(-change_bytes)
        level_bytes = max(0, level_bytes + change_bytes)
        assert blocks.by_origin.total() == level_bytes
        assert min(blocks.by_origin.values(), default=0) >= 0


def test_a_fall_undoes_the_rise_of_its_own_size():
    blocks = Blocks()
    blocks.rise("freed", 100)
    blocks.rise("kept", 300)
    blocks.fall(100)
    assert +blocks.by_origin == {"kept": 300}


def play(steps):
    """As the watch does. Gives the steps that were handled, and those that were only counted."""
    handled, counted, state = [], [], []
    routine = FastPath(lambda: counted.append(1), lambda: None)
    for events in steps:
        for event in events:
            if routine.steps_left and routine.passes(event):
                continue
            routine.note(event, lambda before=tuple(state): state.__setitem__(slice(None), before))
            state.append(event)
            if event == "s":
                handled.append("".join(state))
                state.clear()
                routine.end_step(3)
    return handled, len(counted)


@given(st.lists(st.sampled_from(["fbs", "fbs", "fbs", "fbfbs", "efbs", "fs"]), max_size=30))
def test_every_step_counts_once_and_an_unusual_one_is_handled_whole(steps):
    handled, counted = play(steps)
    assert len(handled) + counted == len(steps)
    changes = [now for before, now in zip([None, *steps], steps, strict=False) if now != before]
    remaining = iter(handled)
    assert all(step in remaining for step in changes)


def test_most_of_a_steady_loop_is_only_counted():
    assert play(["fbs"] * 22)[1] == 15


RANDOM = np.random.default_rng(0)
SERIES = RANDOM.random((2000, 4), "f4")


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (RANDOM.integers(256, size=(100, 784)).astype("f4") / 255, ("data", 0.25)),
        (np.eye(500, dtype="f4"), ("zeros", pytest.approx(0.01))),
        (np.stack([SERIES[n : n + 64] for n in range(0, 1000, 2)]), ("windows", 2 / 64)),
        (RANDOM.integers(256, size=(100, 784), dtype="u1"), None),
        (RANDOM.random((100, 784), "f4"), None),
        (SERIES.reshape(50, 40, 4), None),
        (np.zeros((500, 500), "f4"), None),
        (np.pad(RANDOM.random((5, 500), "f4"), ((0, 495), (0, 0))), None),  # still filling
    ],
)
def test_data_is_redundant_only_by_its_values(array, expected):
    assert redundancy_of(array) == expected
