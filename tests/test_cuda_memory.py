"""What `diagnose` says of a device's memory, against what was planted and what torch counts."""

import pickle
import subprocess

import pytest
import torch
from helpers import IS_EMULATED, PITFALLS, diagnose, pitfalls, script
from recordings import MIB

from pitfalls.diagnose.render.text import as_text

pytestmark = pytest.mark.gpu
LOOP = """import sys, torch
def mib(size, device="cuda"):
    return torch.empty(round(size * 2**20), dtype=torch.uint8, device=device)
model = torch.nn.Linear(64, 64).to({device!r})
optimizer, kept, others = torch.optim.Adam(model.parameters()), [], []
def train(steps):
    for step in range(steps):
        optimizer.zero_grad()
        model(torch.ones(8, 64, device={device!r})).sum().backward()
        optimizer.step()
        {each_step}
{ending}
"""
EACH_STEP = 11


@pytest.fixture
def watch_loop(watch, tmp_path):
    def run(each_step="pass", ending="train(45)", device="cuda", before_watch="", fails=False):
        text = LOOP.format(each_step=each_step, ending=ending, device=device)
        path, how = tmp_path / script(tmp_path, text), "failed" if fails else "finished"
        return watch(path, tmp_path / "said", before_watch=before_watch, ending=how)

    return run


def named(said):
    return [(x.kind.name, x.location and x.location.line, x.memory) for x in said.findings]


@pytest.mark.parametrize("afterwards", ["", "; torch.cuda.reset_peak_memory_stats()"])
def test_a_peak_too_brief_for_any_sample_has_its_size_and_line(afterwards, watch_loop):
    said = watch_loop(f"step == 40 and len(mib(512)){afterwards}")
    peak = said.memory.peak
    assert named(said) == [("memory_spike", 3, "cuda:0")]
    assert [x.line for x in peak.stack[:2]] == [3, EACH_STEP] and peak.by_line[0][1] == 512 * MIB
    assert 512 * MIB < peak.size_bytes < peak.reserved_bytes


EACH_STEP_AND_NO_SAMPLES = """import pitfalls.capture.dispatcher as module
module._LONGEST_PASSING_S = 0
import sys; sys._is_gil_enabled = lambda: False"""
SPENT = """import pitfalls.capture.sampling.device_memories as module
module._ALLOWANCE_S, module._S_PER_ALLOCATION = 200, 1"""


@pytest.mark.parametrize(("steps", "line"), [((40,), None), ((40, 43), 3)])
def test_a_peak_while_the_history_rests_has_its_size_and_no_guessed_line(steps, line, watch_loop):
    """It gets its line when it comes again."""
    each_step = f"step in {steps} and len(mib(512))"
    said = watch_loop(each_step, before_watch=f"{SPENT}\n{EACH_STEP_AND_NO_SAMPLES}")
    assert named(said) == [("memory_spike", line, "cuda:0")]


def test_the_peak_is_the_allocators_and_workspaces_are_no_activations(watch_loop, tmp_path):
    ending = "train(12); open(sys.argv[1], 'w').write(str(torch.cuda.max_memory_allocated()))"
    said = watch_loop(ending=ending)
    assert said.memory.peak.size_bytes == int((tmp_path / "said").read_text())
    assert said.memory.peak.by_kind["activations"] < MIB
    assert (said.findings, said.not_checked) == ([], [])


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        ("mib(1)", {"cuda:0": 1}),
        ("mib(2, 'cpu')", {"cpu": 2}),
        ("torch.empty(2**19, pin_memory=True)", {"cpu": 2}),
        ("(mib(1), mib(2, 'cpu'))", {"cuda:0": 1, "cpu": 2}),
    ],
)
def test_each_memory_grows_apart(item, expected, watch_loop):
    said = watch_loop(f"kept.append({item})", "train(24)")
    assert {x.memory: x.bytes_per_step / MIB for x in said.findings} == pytest.approx(
        expected, 0.05
    )
    assert {x[:2] for x in named(said)} == {("growing_container", EACH_STEP)}
    assert all(x.peak.by_kind["activations"] < MIB for x in said.memories)
    assert ("memory   on the host" in as_text(said)) is ("cpu" in expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two devices")
def test_a_second_device_has_its_own_figures(watch_loop):
    said = watch_loop("kept.append(mib(1, 'cuda:1'))", "train(24)")
    assert named(said) == [("growing_container", EACH_STEP, "cuda:1")]
    assert [x.peak.device for x in said.memories][:2] == ["cuda:0", "cuda:1"]


def test_a_leak_that_no_variable_holds_has_the_line_that_allocated_it(watch_loop):
    said = watch_loop("torch.kept.append(mib(4))", "torch.kept = []; train(40)")
    assert named(said) == [("unexplained_growth", 3, "cuda:0")]


def test_a_kept_graph_is_weighed_also_where_autograds_thread_made_its_nodes(watch_loop):
    each_step = """x = torch.ones(4096, 64, device="cuda", requires_grad=True)
        (slope,) = torch.autograd.grad(model(x).tanh().sum(), x, create_graph=True)
        penalty = slope.square().sum(); penalty.backward()
        kept[:] = [penalty + sum(kept)]"""
    said = watch_loop(each_step, "train(30)")
    assert named(said) == [("retained_graph", EACH_STEP + 3, "cuda:0")]
    assert said.findings[0].bytes_per_step == pytest.approx(2 * MIB, rel=0.05)


def test_a_cpu_script_beside_a_gpu_is_a_cpu_script(watch_loop):
    said = watch_loop(ending="torch.cuda.init(); train(12); torch.ones(2**26).sum()", device="cpu")
    assert named(said) == [("memory_spike", 12, "cpu")] and len(said.memories) == 1
    assert (said.gpu, said.times.waiting_s, said.not_checked) == (None, None, [])


def test_weights_on_their_way_to_the_device_are_no_spike_of_the_hosts(watch_loop):
    assert (
        watch_loop(ending="large = torch.ones(2**26).cuda(); train(12); large.sum()").findings == []
    )


LIMIT = "torch.cuda.set_per_process_memory_fraction(400 * 2**20 / torch.cuda.mem_get_info()[1])\n"
FAILURES = {
    "after a leak": ("kept.append(mib(20))", "train(40)"),
    "the work itself": ("pass", "train(12); [mib(40) for _ in range(20)]"),
    "larger than everything else": ("pass", "train(12); mib(500)"),
    "fragmentation": (
        "pass",
        "train(12)\nfor _ in range(14): kept.append(mib(9)); others.append(mib(9))\n"
        "others.clear(); mib(100)",
    ),
}


@pytest.mark.parametrize("cause", FAILURES)
def test_running_out_is_told_apart_by_its_cause(cause, watch_loop):
    each_step, ending = FAILURES[cause]
    said = watch_loop(each_step, LIMIT + ending, fails=True)
    (failure,) = (x for x in said.findings if x.kind.name == "out_of_memory")
    assert cause in failure.filled(failure.message.cause) and failure.memory == "cuda:0"
    assert "memory_spike" not in {x.kind.name for x in said.findings}


@pytest.mark.parametrize("is_faulty", [True, False])
def test_timing_with_events_needs_no_synchronize(is_faulty, watch_loop):
    said = watch_loop("torch.cuda.synchronize()" if is_faulty else "torch.Event('cuda').record()")
    waits = [x.message.cause for x in (*said.findings, *said.notes) if x.kind.name == "host_sync"]
    assert [x.split()[0] for x in waits] == ["synchronize()"] * is_faulty


def test_a_block_leaves_out_what_was_there_before_and_a_higher_earlier_peak(tmp_path):
    ending = """import pitfalls
data = mib(64); mib(256); train(2)
with pitfalls.watch() as watched:
    train(30)
print(watched.peak.bytes, watched.peak.by_line[0].bytes, len(watched.not_checked))
print(torch.cuda.max_memory_allocated() > 320 * 2**20, torch._C._cuda_isHistoryEnabled())"""
    text = LOOP.format(each_step="step == 20 and len(mib(3))", ending=ending, device="cuda")
    command = [PITFALLS[0], script(tmp_path, text)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    peak_bytes, *rest = done.stdout.split()
    assert int(peak_bytes) == pytest.approx(3 * MIB, rel=0.05), done.stderr
    assert rest == [str(3 * MIB), "0", "True", "False"]


def test_torchs_own_viewer_opens_the_snapshot_of_the_peak(tmp_path):
    from torch.cuda._memory_viz import trace_plot

    text = LOOP.format(each_step="step == 8 and len(mib(300))", ending="train(12)", device="cuda")
    done, report = diagnose(tmp_path, "--out", "out", script(tmp_path, text))
    (path,) = (tmp_path / "out").rglob("*.pickle")
    snapshot = pickle.loads(path.read_bytes())
    assert 300 * MIB in {x["size"] for x in snapshot["device_traces"][0]} and trace_plot(snapshot)
    assert path.name in done.stderr and [x["memory"] for x in report["peaks"]] == ["cuda:0", "cpu"]
    assert "reserved" in (tmp_path / "out/report.html").read_text()


PLUGGABLE = """#include <stddef.h>
int cudaMalloc(void **, size_t), cudaFree(void *);
void *take(size_t bytes, int device, void *stream) { void *at; cudaMalloc(&at, bytes); return at; }
void give(void *at, size_t bytes, int device, void *stream) { cudaFree(at); }
"""


@pytest.mark.emulator
def test_a_pluggable_allocator_is_a_gap_and_does_not_end_the_watch(watch_loop, tmp_path):
    library = tmp_path / "allocator.so"
    compiler = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", library]
    subprocess.run(compiler, input=PLUGGABLE, text=True, check=True)
    before = f"""import torch
memory = torch.cuda.memory
memory.change_current_allocator(memory.CUDAPluggableAllocator({str(library)!r}, "take", "give"))"""
    said = watch_loop("kept.append(mib(1, 'cpu'))", "train(24)", before_watch=before)
    assert named(said) == [("growing_container", EACH_STEP, "cpu")]
    gaps = {x.kind: x.reasons for x in said.not_checked}
    assert "keeps no statistics" in gaps["growing_container"][0] and "memory_spike" in gaps


def test_pinned_tensors_that_are_rounded_up(watch_loop):
    ending = "stored = [mib(17, 'cpu').pin_memory() for _ in range(10)]\ntrain(12); stored[0].sum()"
    (finding,) = watch_loop(ending=ending).findings
    assert (finding.message.case, finding.location.line, finding.holder) == (
        "pinned_rounding",
        12,
        "stored[*]",
    )


def test_tensors_that_are_pinned_in_place_are_not(watch_loop):
    ending = "stored = [mib(17, 'cpu') for _ in range(10)]\n"
    ending += "for x in stored: torch.cuda.cudart().cudaHostRegister(x.data_ptr(), x.nbytes, 0)\n"
    assert not watch_loop(ending=ending + "train(12); assert stored[0].is_pinned()").findings


# Sizes at which a CPU can stand in for the kernels.
GPU_CASES = {
    "allocator_fragmentation": ["scale=smoke"],
    "causal_mask_tensor": ["scale=smoke", "case.params.tokens=1024"] * IS_EMULATED,
    "checkpoint_on_gpu0": ["scale=smoke"],
    "empty_cache_every_step": ["scale=smoke", "batch_size=1024"],
    "foreach_peak": [],
    "moe_expert_syncs": ["scale=smoke"],
    "pageable_batches": ["scale=smoke"],
}
_SEEN_AS = {"moe_expert_syncs": "mask_sync"}


@pytest.mark.slow
@pytest.mark.parametrize("case", GPU_CASES)
def test_a_gpus_case_is_named_and_its_fix_is_not(case, tmp_path, monkeypatch):
    """Whether a wait is a finding or a note depends on the device's speed."""
    if case == "checkpoint_on_gpu0" and torch.cuda.device_count() < 2:
        pytest.skip("needs two devices")
    if case == "causal_mask_tensor":  # only the device's own work can be saved
        monkeypatch.setenv("CUDA_EMULATOR_SLOWDOWN", "4")
    name = script(tmp_path, pitfalls("export", case, "steps=14", *GPU_CASES[case]).stdout)
    for variant in ("buggy", "fixed"):
        _, report = diagnose(tmp_path, name, variant)
        said = [*report["findings"], *(x for x in report["notes"] if x["kind"] == "host_sync")]
        assert (_SEEN_AS.get(case, case) in {x["case"] for x in said}) is (variant == "buggy")


@pytest.mark.slow
def test_stranded_blocks_under_the_bound_are_only_a_note(tmp_path):
    sizes = "scale=smoke", "case.params.longest=1024"
    text = pitfalls("export", "allocator_fragmentation", "steps=14", *sizes).stdout
    _, report = diagnose(tmp_path, script(tmp_path, text), "buggy")
    assert "allocator_fragmentation" in {x["case"] for x in report["notes"]}
