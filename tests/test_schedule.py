"""`repeats=auto`: when a cell stops, and what looking again and again does to its errors."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
from helpers import SPEC, made_up_cell
from hypothesis import given
from hypothesis import strategies as st

from pitfalls.analysis import stats
from pitfalls.analysis.schedule import LOOKS, trials_due
from pitfalls.analysis.verdicts import analyse_cell
from pitfalls.calibration.error_rates import NOISES, verdicts_on_the_bound
from pitfalls.catalogue.metrics import STEP_TIME

MOST = 24


def adaptive(step_times_s, device="cpu", usable_cores=2, **spec):
    """Runs the schedule over these times, each list over and over."""
    cycled = {name: (times * LOOKS[-1])[: LOOKS[-1]] for name, times in step_times_s.items()}
    data = made_up_cell(cycled, **spec)
    available = {trial.key: trial for trial in data.result.trials}
    data.result.trials.clear()
    environment = data.result.environment.model_copy(
        update={"device": device, "usable_cores": usable_cores}
    )
    data = replace(
        data,
        cell=data.cell.model_copy(update={"repeats": "auto", "device": device}),
        result=data.result.model_copy(update={"environment": environment}),
    )
    while due := trials_due(data):
        assert analyse_cell(data).verdict == "inconclusive"  # until the schedule is done
        data.result.trials.extend(available[key] for key in sorted(due))
    return analyse_cell(data)


def counts(one):
    return [len(one.data.trials(name)) for name in one.cell.variants]


@pytest.mark.parametrize(
    ("buggy", "verdict", "rounds"),
    [
        ([200, 202], "reproduced", 2),
        ([3.0, 3.1], "reproduced", 3),
        ([2.2, 2.6], "reproduced", 6),
        ([1.0, 1.001], "not_reproduced", 2),
        ([1.8, 2.2], "inconclusive", MOST),
    ],
)
def test_trials_go_where_the_doubt_is(buggy, verdict, rounds):
    one = adaptive({"buggy": buggy, "fixed": [1.0, 1.001], "remedy": [1.0, 1.001]})
    assert (one.verdict, counts(one)[:2]) == (verdict, [rounds, rounds])
    assert counts(one)[2] == 2
    assert all(one.data.estimate(name, STEP_TIME).low > 0 for name in one.cell.variants)


@pytest.mark.parametrize(
    ("most_rounds", "verdict", "rounds"),
    [(5, "inconclusive", 6), (24, "inconclusive", 24), (96, "reproduced", 48)],
)
def test_a_case_sets_its_cap(most_rounds, verdict, rounds):
    one = adaptive({"buggy": [1.85, 2.6], "fixed": [1.0, 1.001]}, most_rounds=most_rounds)
    assert (one.verdict, counts(one)) == (verdict, [rounds, rounds])
    assert (f"raise case.most_rounds (now {rounds})" in one.reason) == (verdict == "inconclusive")


def test_no_cap_lies_beyond_the_last_look():
    times_s = {"buggy": [1.8, 2.2], "fixed": [1.0, 1.001]}
    assert "raise repeats (now 96)" in adaptive(times_s, most_rounds=LOOKS[-1]).reason
    with pytest.raises(ValueError, match="most_rounds"):
        adaptive(times_s, most_rounds=LOOKS[-1] + 1)


@pytest.mark.parametrize(("usable_cores", "rounds"), [(1, 24), (2, 96)])
def test_lazy_without_its_cores_keeps_the_usual_cap(usable_cores, rounds):
    times_s = {"buggy": [1.8, 2.2], "fixed": [1.0, 1.001]}
    one = adaptive(times_s, "lazy", usable_cores, most_rounds=96)
    assert counts(one) == [rounds, rounds]


def test_a_remedy_too_noisy_to_rate_gets_more_trials():
    one = adaptive({"buggy": [3.0, 3.1], "fixed": [1.0, 1.001], "remedy": [1.0, 2.0]})
    assert counts(one) == [3, 3, 3]


def test_doubt_that_trials_cannot_settle_gets_none():
    claims = {"grows": SPEC["claims"]["slower"] | {"metric": "peak_memory_bytes"}}
    one = adaptive({"buggy": [3.0], "fixed": [1.0]}, claims=claims)
    assert (one.verdict, counts(one)) == ("inconclusive", [2, 2])


times = st.lists(st.floats(0.5, 8), min_size=1, max_size=MOST)


@given(times, times, times)
def test_every_cell_stops_at_a_look_and_is_inconclusive_only_at_the_last(buggy, fixed, remedy):
    one = adaptive({"buggy": buggy, "fixed": fixed, "remedy": remedy})
    assert set(counts(one)) <= set(LOOKS)
    assert one.verdict != "inconclusive" or counts(one)[:2] == [MOST, MOST]


def test_the_looks_share_the_stated_error():
    assert sum(stats.ERROR_BY_LOOK.values()) == pytest.approx(0.05)
    found = stats.difference([5, 6, 7], [1, 1, 1], level=stats.level_of_look(3))
    assert found.high == pytest.approx(5 + scipy.stats.t.ppf(0.995, 2) / np.sqrt(3))


@pytest.mark.slow
def test_on_the_bound_few_cells_get_a_verdict():
    found = verdicts_on_the_bound(NOISES["20% in one variant and 2% in the other"], 300)
    assert 0 < found["reproduced"] + found["not_reproduced"] <= 0.05 * 300
