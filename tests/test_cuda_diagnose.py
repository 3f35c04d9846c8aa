"""`diagnose` on CUDA: the faults of tests/scripts/cuda, parity with a CPU, and no harm."""

import subprocess
import sys

import pytest
from helpers import IS_EMULATED, ROOT, diagnose, script
from on_cuda import PRELUDE, script_text
from replays import marks_of, script_runs

pytestmark = pytest.mark.gpu
SCRIPTS = ROOT / "tests" / "scripts"
SLOWED = "import os; os.environ['CUDA_EMULATOR_SLOWDOWN'] = '4'\n"


def sample(every, in_ci):
    return [pytest.param(x, marks=() if x in in_ci else pytest.mark.slow) for x in every]


@pytest.fixture
def watch_sized(watch, tmp_path):
    """One of the scripts, with enough work for this device to fall behind the host."""

    def watched(name, twin, **options):
        text = script_text(name, twin, is_large=not IS_EMULATED)
        return watch(tmp_path / script(tmp_path, text), before_watch=SLOWED, **options)

    return watched


def everything(said):
    return {(x.kind.name, x.location and x.location.line) for x in (*said.findings, *said.notes)}


# The kind, its line, and the memory that it names.
FAULTS = {
    "amp_kept_graph": ("retained_graph", 20, "cuda:0"),
    "brief_peak": ("memory_spike", 22, "cuda:0"),
    "dead_relu": ("dead_gradients", 16, None),
    "device_leak": ("growing_container", 24, "cuda:0"),
    "eval_with_grad": ("unused_graph", 18, "cuda:0"),
    "float64": ("wide_type", 13, "cuda:0"),
    "host_leak": ("growing_container", 24, "cpu"),
    "no_kv_cache": ("repeated_work", 44, None),
    "oom_broadcast": ("out_of_memory", 22, "cuda:0"),
    "oom_leak": ("growing_container", 23, "cuda:0"),
    "padding": ("wasted_work", 33, None),
    "repeated_encoder": ("repeated_work", 17, None),
    "retained_graph": ("retained_graph", 21, "cuda:0"),
    "unfrozen_backbone": ("unused_gradients", 12, "cuda:0"),
}
WAITS = {
    "empty_cache": (22, "empty_cache_every_step"),
    "host_constant": (17, "host_tensor_in_forward"),
    "item_each_step": (21, "item_sync"),
    "unpinned_copy": (15, "pageable_batches"),
}


@pytest.mark.parametrize(
    "name", sample(FAULTS, ("amp_kept_graph", "dead_relu", "padding", "unfrozen_backbone"))
)
def test_a_fault_is_named_with_its_line_and_its_memory(name, watch_sized):
    ending = "failed" if name.startswith("oom") else "finished"
    said = watch_sized(name, "bad", ending=ending)
    first = said.findings[0]
    assert (first.kind.name, first.location.line, first.memory) == FAULTS[name]
    # The host leaks through .cpu(), which is a wait too.
    also = "host_sync" if name == "host_leak" else "out_of_memory"
    assert {x.kind.name for x in said.findings[1:]} <= {also}
    assert all(x.location == first.location for x in said.findings if x.kind.name == "host_sync")
    assert said.not_checked == []
    assert not any("scaler.step" in x.location.code for x in said.notes)


@pytest.mark.parametrize("name", WAITS)
def test_a_wait_is_billed_to_its_line(name, watch_sized):
    said, (line, case) = watch_sized(name, "bad"), WAITS[name]
    waits = [x for x in (*said.findings, *said.notes) if x.kind.name == "host_sync"]
    assert (line, case) in {(x.location.line, x.message.case) for x in waits}
    assert max(said.times.by_line, key=lambda x: x.waiting_s or 0).location.line == line


COPIES = """import torch
model = torch.nn.Linear(64, 4).cuda()
optimizer = torch.optim.SGD(model.parameters())
pinned, is_async = torch.ones(8, 64).pin_memory(), True
def blocking(): return pinned.to("cuda")
def overlapped(): return pinned.to("cuda", non_blocking=is_async)
def passed_on(*arguments): return pinned.to(*arguments)
def back(x): return x.detach().to("cpu")
def cast(x): return x.to(torch.float64), pinned.to(torch.float64)
def unmoved(x): return x.to("cuda"), pinned.to("cpu")
for step in range(20):
    output = model(blocking() + overlapped() + passed_on("cuda", torch.float32, True))
    back(output), cast(output), unmoved(output)
    output.sum().backward()
    optimizer.step()
"""


def test_a_blocking_copy_is_a_wait_even_where_the_logged_step_finds_the_device_idle(
    watch, tmp_path
):
    said = watch(tmp_path / script(tmp_path, COPIES))
    assert {line for kind, line in everything(said) if kind == "host_sync"} == {5, 8}


SAVES = """import io, torch
model = torch.nn.Linear(64, 4).cuda()
optimizer, table = torch.optim.SGD(model.parameters()), [torch.ones(2**20) for _ in range(8)]
for step in range(40):
    model(torch.randn(8, 64, device="cuda")).sum().backward()
    optimizer.step()
    torch.save((model.weight.cpu(), table), io.BytesIO())
"""


def test_a_lines_short_wait_does_not_hide_its_own_cost(watch, tmp_path):
    said = watch(tmp_path / script(tmp_path, SAVES))
    assert {("host_sync", 7), ("costly_line", 7)} <= everything(said)


ONE_CALL, LOOP = "sorted(map(str, range({})))", "[str(n) for n in range({})]"
# The script, the work, and whether `diagnose` is known to miss the wait beside it.
HOST_WORK = [
    ("empty_cache", ONE_CALL.format(60_000), False),
    ("host_constant", ONE_CALL.format(6_000), True),
    ("item_each_step", ONE_CALL.format(20_000), True),
    ("unpinned_copy", ONE_CALL.format(20_000), True),
    ("empty_cache", LOOP.format(120_000), False),
    ("host_constant", LOOP.format(24_000), False),
    ("item_each_step", LOOP.format(80_000), False),
    ("unpinned_copy", LOOP.format(80_000), False),
]


@pytest.mark.slow
@pytest.mark.emulator
@pytest.mark.parametrize("twin", ["bad", "ok"])
@pytest.mark.parametrize(("name", "work", "is_missed"), HOST_WORK)
def test_a_wait_that_holds_up_the_hosts_work_is_a_finding(
    name, work, is_missed, twin, watch, tmp_path
):
    text = script_text(name, twin, host_work=work)
    said = watch(tmp_path / script(tmp_path, text), before_watch=SLOWED)
    waits = [(x.location.line, x.message.case) for x in said.findings if x.kind.name == "host_sync"]
    if is_missed and twin == "bad" and not waits:
        pytest.xfail("beside one short call on the host, the wait is underpriced, and only a note")
    assert waits == [WAITS[name]] * (twin == "bad")


@pytest.mark.slow
@pytest.mark.parametrize("name", [*FAULTS, *WAITS])
def test_a_twin_gets_no_finding(name, watch_sized):
    said = watch_sized(name, "ok")
    assert [x.kind.name for x in said.findings] == ["memory_spike"] * (name == "oom_broadcast")


# torchvision's transforms cannot be moved to the device from outside.
RUNS = {
    k: x for k, x in script_runs().items() if k not in ("cost.augmentation", "cost.decoding_images")
}
PARITY_IN_CI = (
    *("script.carried_state", "script.other_holders", "script.trainer_class"),
    *("cost.frozen_encoder_run_again.faulty", "cost.neighbours_by_expand_and_gather.faulty"),
    *("cost.pixels_kept_as_floats.faulty", "cost.graph_retained_for_nothing.faulty"),
    *("cost.generator_not_detached.faulty", "cost.model_called_on_each_row.faulty"),
)


@pytest.mark.emulator
@pytest.mark.parametrize("name", sample(RUNS, PARITY_IN_CI))
def test_a_script_gets_the_kinds_and_lines_that_it_gets_on_a_cpu(name, watch):
    """Near a bound a finding can be a note, as on a CPU. Waits are the device's own."""
    path, arguments, planted = RUNS[name]
    said = watch(path, *arguments, before_watch=PRELUDE)
    expected = {x[:2] for x in planted}
    own = {x[:2] for x in marks_of(said.findings) if x[0] not in ("host_sync", "loader_wait")}
    assert said.memory.peak.device == "cuda:0"
    assert not (own - expected) | (expected - everything(said))


HARMS = ("peak_of_each_step", "no_waits_allowed", "forks", "operators", "own_history")


def assert_same_when_watched(folder, *arguments):
    plain = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    done, report = diagnose(folder, *arguments)
    assert (done.stdout, report["script_exit_code"]) == (plain.stdout, plain.returncode)
    assert "retained_graph" in done.stderr or "growing_container" in done.stderr, plain.stderr
    assert report["peak"]["device"] == "cuda"
    return plain


@pytest.mark.parametrize("name", HARMS)
def test_a_script_sees_the_same_of_its_gpu_when_it_is_watched(name, tmp_path):
    plain = assert_same_when_watched(tmp_path, SCRIPTS / "harm/on_cuda.py", name)
    assert plain.returncode == 0, plain.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["operators", "compiled", "tools", "interrupts", "objects", "threads"]
)
def test_the_scripts_that_test_for_harm_do_the_same_on_cuda(name, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_DISABLE_NATIVE_JIT", "1")  # the emulator runs no compiled kernel
    monkeypatch.setenv("PYTORCH_TENSOREXPR", "0")
    folder = SCRIPTS / "harm"
    text = f"exec({PRELUDE!r}, {{}})\nimport runpy, sys\nsys.path.insert(0, {str(folder)!r})\n"
    text += f"runpy.run_path({str(folder / name)!r} + '.py', run_name='__main__')"
    plain = assert_same_when_watched(tmp_path, tmp_path / script(tmp_path, text))
    assert plain.returncode == (5 if name == "objects" else 0), plain.stderr


COUNTS_WAITS = """import ctypes, sys, torch
model = torch.nn.Sequential(torch.nn.Embedding(50_000, 16), torch.nn.Linear(16, 4)).cuda()
optimizer = torch.optim.Adam(model.parameters(), fused=True)
waits = ctypes.CDLL(None).cuda_emulator_waits
counts = [waits()]
for step in range(300):
    optimizer.zero_grad()
    model(torch.randint(50_000, (8,), device="cuda")).sum().backward()
    optimizer.step()
    counts.append(waits())
open(sys.argv[1], "w").write(" ".join(str(n) for n in range(300) if counts[n + 1] > counts[n]))
"""


@pytest.mark.emulator
def test_a_steady_step_gains_no_wait_and_a_sparse_gradient_is_not_dead(watch, tmp_path):
    said = watch(tmp_path / script(tmp_path, COUNTS_WAITS), tmp_path / "steps")
    waiting = [int(x) for x in (tmp_path / "steps").read_text().split()]
    assert 0 < len([x for x in waiting if x >= 30]) <= 12, waiting
    assert "dead_gradients" not in {x.kind.name for x in said.findings}
    # The step after a wait of ours finds the queue empty, and would look quick.
    (curve,) = said.curves
    timed = {n - 1 for n, x in zip(curve.steps, curve.times_s, strict=True) if x}
    assert len(timed) > 10 and timed.isdisjoint(n + 1 for n in waiting)
