"""Real workers: what they measure, and how they fail."""

import psutil
import pytest
from helpers import run_in_process, write_case

from pitfalls.catalogue.metrics import MEMORY_GROWTH, PEAK_MEMORY
from pitfalls.run import cell as cell_module
from pitfalls.run import guard, pool
from pitfalls.run.cell import in_running_order
from pitfalls.run.pool import Workers

MIB = 2**20
LEAK = "kept.append(torch.ones(8 * 2**20, dtype=torch.uint8))"


def test_growth_and_the_peak_inside_a_step(run, tmp_path):
    spike = "torch.ones(64 * 2**20, dtype=torch.uint8) if step == 3 else None"
    (cell,) = run(
        write_case(tmp_path / "cases", variants={"buggy": LEAK, "fixed": spike}), "repeats=1"
    )
    assert cell.data.sample("buggy", MEMORY_GROWTH) == pytest.approx([8 * MIB], rel=0.01)
    assert abs(cell.data.sample("fixed", MEMORY_GROWTH)[0]) < 4096
    assert cell.data.sample("fixed", PEAK_MEMORY) == pytest.approx([64 * MIB], rel=0.05)
    assert cell.data.trials("fixed")[0].steps["peak_resident_bytes"][4] < 8 * MIB
    assert all(trial.yardstick_s > 0 for trial in cell.data.result.trials)


@pytest.mark.parametrize(
    ("fault", "status", "cause", "logged"),
    [
        ("ctypes.string_at(0)", "crashed", "SIGSEGV", "own.py"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "crashed", "SIGKILL", "SIGKILL"),
        ("raise ValueError('oops')", "crashed", "own.py, line 7: ValueError: oops", "Traceback"),
        ("raise ValueError(os.fsdecode(b'a\\xff'))", "crashed", "ValueError: a", "Traceback"),
        ("os._exit(74)", "crashed", "exited with code 74", "74"),
        ("raise SystemExit(0)", "crashed", "SystemExit", "Traceback"),
        ("ctypes.PyDLL(None).sleep(100)", "timeout", "timeout=3", "own.py"),  # holds the GIL
        ("torch.empty(2**50)", "oom", "allocate", "Traceback"),
    ],
)
def test_a_fault_keeps_its_cause_log_and_steps(fault, status, cause, logged, run, tmp_path):
    cases = write_case(
        tmp_path / "cases", variants={"buggy": f"if step == 3: {fault}", "fixed": "pass"}
    )
    (cell,) = run(cases, "repeats=1", "timeout=3")
    (trial,) = cell.data.trials("buggy")
    assert (trial.status, trial.step_count) == (status, 3)
    log = (tmp_path / "out" / trial.log).read_text()
    assert cause in trial.cause and logged in log and str(tmp_path) not in log
    assert cell.data.trials("fixed")[0].status == "ok"
    assert (cell.verdict == "error") == (status != "oom")


@pytest.mark.parametrize("threads", [1, 16])
def test_a_budget_ends_a_leak_whatever_the_thread_count(threads, run, tmp_path):
    cases = write_case(tmp_path / "cases", variants={"buggy": LEAK, "fixed": "torch.ones(2**20)"})
    (cell,) = run(cases, "repeats=1", "steps=50", "memory_limit=84MiB", f"threads={threads}")
    assert [trial.status for name in ("buggy", "fixed") for trial in cell.data.trials(name)] == [
        "oom",
        "ok",
    ]
    assert 9 <= cell.data.trials("buggy")[0].step_count <= 10


def test_mkl_keeps_no_buffers_only_in_a_case_that_returns_freed_memory(run, tmp_path):
    body = "run.record('is_off', 'MKL_DISABLE_FAST_MM' in os.environ)"
    cases = write_case(tmp_path / "cases", variants={"buggy": body, "fixed": body})
    cells = run(cases, "repeats=1", "steps=1", "case.return_freed_memory=true,false")
    assert [one.data.trials("buggy")[0].steps["is_off"] for one in cells] == [[1], [0]]


def test_the_guard_ends_a_leak_with_no_budget(run, tmp_path):
    share = 400 * MIB / psutil.virtual_memory().available
    cases = write_case(tmp_path / "cases", variants={"buggy": LEAK, "fixed": "pass"})
    (cell,) = run(cases, "repeats=1", "steps=200", "variants=buggy", f"memory_guard={share}")
    assert cell.data.trials("buggy")[0].status == "oom"


@pytest.mark.parametrize(
    ("free_now", "own", "stopped_for"),
    [(900, 100, None), (190, 810, "guard"), (190, 10, "crowded_out"), (190, 500, "crowded_out")],
)
def test_the_guard_asks_whose_memory_it_is(free_now, own, stopped_for, monkeypatch):
    monkeypatch.setattr(guard, "family_bytes", lambda: 50 + own)
    assert guard.Guard(0.8, 1000).check(free_now, 50) == stopped_for


RUNS_OUT = {"runs_out": {"says": "It runs out.", "shows": "symptom", "status": "oom"}}


def test_a_trial_whose_memory_others_took_gives_no_verdict_and_runs_again(tmp_path, monkeypatch):
    # To the fork server it looks as if all but a sliver of the free memory has gone since.
    free_bytes = 100 * psutil.virtual_memory().total
    waits = f"if not os.path.exists({str(tmp_path / 'go')!r}): time.sleep(60)"
    cases = write_case(tmp_path / "c", variants={"buggy": waits, "fixed": waits}, claims=RUNS_OUT)
    monkeypatch.setattr(cell_module, "_PAUSE_WHEN_CROWDED_S", 0)
    with Workers() as own:
        with monkeypatch.context() as crowding:
            crowding.setattr(pool, "free_memory_bytes", lambda: free_bytes)
            (crowded,) = run_in_process(own, tmp_path / "out", [cases])
        (tmp_path / "go").touch()
        (resumed,) = run_in_process(own, tmp_path / "out", [cases])
    assert [trial.status for trial in crowded.data.result.trials] == ["crowded_out"]
    assert crowded.verdict == "inconclusive" and "other processes took" in crowded.reason
    assert {trial.status for trial in resumed.data.result.trials} == {"ok"}
    assert resumed.verdict == "not_reproduced"


@pytest.mark.parametrize("budget", ["null", "1GiB"])
def test_a_trial_that_starts_on_a_full_machine_is_not_blamed(budget, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "free_memory_bytes", lambda: 30 * MIB)
    monkeypatch.setattr(cell_module, "_PAUSE_WHEN_CROWDED_S", 0)
    cases = write_case(tmp_path / "c", variants={"buggy": LEAK, "fixed": "pass"}, claims=RUNS_OUT)
    with Workers() as own:
        (cell,) = run_in_process(own, tmp_path / "out", [cases, f"memory_limit={budget}"])
    assert cell.verdict == "inconclusive" and cell.data.result.trials[-1].status == "crowded_out"


def test_a_flood_of_output_is_cut_to_its_tail(run, tmp_path):
    flood = """for _ in range(5000): print("x" * 10000)
run.record("log_bytes", os.fstat(1).st_size)
print("the end")"""
    cases = write_case(tmp_path / "cases", variants={"buggy": flood, "fixed": "pass"})
    (cell,) = run(cases, "repeats=1", "steps=10")
    (trial,) = cell.data.trials("buggy")
    assert min(trial.steps["log_bytes"][5:]) < 100 * MIB  # of 300 MB and more that it wrote
    log = (tmp_path / "out" / trial.log).read_text()
    assert log.split()[-2:] == ["the", "end"] and len(log) < 70_000


def test_no_line_is_lost_or_moved_while_a_flood_is_cut(run, tmp_path):
    flood = """for n in range(50_000):
    os.write(1, b"%0999d\\n" % n)
    if n % 20 == 19:
        last = os.pread(1, 20_000, max(0, os.fstat(1).st_size - 20_000)).split()
        assert not last or [*map(int, last)] == [*range(n + 1 - len(last), n + 1)]"""
    cases = write_case(tmp_path / "cases", variants={"buggy": flood, "fixed": "pass"})
    (cell,) = run(cases, "repeats=1", "steps=10")
    assert [x.status for x in cell.data.trials("buggy")] == ["ok"]


def test_a_child_in_a_session_of_its_own_ends_with_its_trial(run, tmp_path):
    body = 'run.record("pid", subprocess.Popen(["sleep", "100"], start_new_session=True).pid)'
    cases = write_case(tmp_path / "cases", variants={"buggy": body, "fixed": "pass"})
    (cell,) = run(cases, "repeats=1")
    assert not any(psutil.pid_exists(int(x)) for x in cell.data.trials("buggy")[0].steps["pid"])


def test_a_killed_fork_server_costs_one_trial(tmp_path):
    variants = {"buggy": "os.kill(os.getppid(), 9); time.sleep(60)", "fixed": "pass"}
    with Workers() as own:
        (cell,) = run_in_process(
            own, tmp_path / "out", [write_case(tmp_path / "cases", variants=variants), "repeats=1"]
        )
    assert {trial.variant: trial.status for trial in cell.data.result.trials} == {
        "buggy": "crashed",
        "fixed": "ok",
    }


def test_without_fork_each_worker_starts_afresh(tmp_path):
    # The first optimizer imports torch._dynamo, which must not read as the case's memory.
    leak = f"{LEAK}\ntorch.optim.SGD([torch.ones(1)])"
    cases = write_case(tmp_path / "cases", variants={"buggy": leak, "fixed": "pass"})
    with Workers(forks=False) as own:
        (cell,) = run_in_process(own, tmp_path / "out", [cases, "repeats=1", "variants=buggy"])
    assert cell.data.sample("buggy", MEMORY_GROWTH) == pytest.approx([8 * MIB], rel=0.01)
    assert cell.data.trials("buggy")[0].steps["live_bytes"][0] < 9 * MIB


def test_each_trial_is_its_own_process_and_variants_take_turns(run, tmp_path):
    body = "run.record('pid', os.getpid())"
    (cell,) = run(
        write_case(tmp_path / "cases", variants={"buggy": body, "fixed": body}), "repeats=5"
    )
    trials = cell.data.result.trials
    assert len({trial.steps["pid"][0] for trial in trials}) == 10
    assert [trial.repeat for trial in trials] == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]
    keys = [trial.key for trial in trials]
    assert keys == in_running_order(cell.cell, set(keys))
    assert len({trial.variant for trial in trials[::2]}) == 2  # neither always goes first


def test_an_absent_device_is_skipped_never_replaced(run, tmp_path):
    cases = write_case(tmp_path / "cases", variants={"buggy": "pass", "fixed": "pass"})
    absent, automatic = run(cases, "device=CUDA:99,Auto", "repeats=1")
    assert (absent.verdict, absent.has_trials) == ("skipped", False) and "cuda:99" in absent.reason
    assert automatic.has_trials and automatic.data.device != "auto"
