"""What one timed run of a comparison measures, against what was planted in the script."""

import json
import math
import runpy

import numpy as np
import pytest
from helpers import script
from recordings import MIB

from pitfalls.analysis.series import growth_per_step
from pitfalls.capture.session import Session, Settings
from pitfalls.compare.family_memory import FamilyMemory
from pitfalls.compare.timed_run import TimedRun
from pitfalls.diagnose.launch.script import Unattended, run_script
from pitfalls.diagnose.launch.target import target_of
from pitfalls.store.diagnosis_folder import DiagnosisFolder, Launch
from pitfalls.store.records.writer import RecordingWriter


@pytest.fixture
def timed_here(tmp_path):
    def run(text):
        folder = DiagnosisFolder(tmp_path / "out")
        settings = Settings(str(folder.path), str(tmp_path), only_times=True)
        with folder.claimed(), Session(settings, RecordingWriter(settings.folder)):
            runpy.run_path(str(tmp_path / script(tmp_path, text)))
        return TimedRun(folder.load()[1], FamilyMemory(), 1.0).trial("before", 0)

    return run


@pytest.fixture
def timed(tmp_path):
    def run(text, *arguments):
        folder, memory = DiagnosisFolder(tmp_path / "out"), FamilyMemory()
        target = target_of([str(tmp_path / script(tmp_path, text)), *map(str, arguments)])
        with folder.claimed(), (tmp_path / "log").open("wb") as log:
            run_script(
                target,
                folder,
                Launch(),
                Unattended(log, {"only_times": True}, math.inf, memory.observe),
            )
        launch, recordings = folder.load()
        assert launch.exit_code == 0, (tmp_path / "log").read_text()
        return TimedRun(recordings, memory, 1.0).trial("before", 0)

    return run


def growth_bytes(trial):
    series = [x for x in trial.steps["live_bytes"][3:32] if x is not None]
    return growth_per_step(np.array(series, float))


ACCUMULATING = """import torch
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0)
for step in range(12):
    for part in (100, step):
        (0 * model(torch.ones(3, 1)).sum() + part).backward()
    optimizer.step()
    if step == 5:
        with torch.no_grad():
            for _ in range(30):
                model(torch.ones(50, 1))
            torch.ones(2**24)
"""


def test_a_timed_step_is_the_trainings_with_all_its_losses_and_what_lies_between(timed_here):
    steps = timed_here(ACCUMULATING).steps
    assert steps["loss"] == [100 + step for step in range(12)]
    assert steps["samples"] == [6] * 12
    assert steps["wall_s"][0] is None and all(x > 0 for x in steps["wall_s"][1:])
    assert steps["peak_resident_bytes"][6] - steps["peak_resident_bytes"][8] > 50 * MIB


LOOP = """import collections, types, torch
class Model(torch.nn.Linear):
    def forward(self, *inputs, **named):
        return self.weight.sum()
model, other, prompts = Model(1, 1), Model(1, 1), torch.ones(100, 3)
optimizer = torch.optim.SGD(model.parameters(), lr=0)
def ids(length, padding=0):
    return torch.nn.functional.pad(torch.arange(1, length + 1).repeat(4, 1), (0, padding))
for step in range(6):
    x = torch.ones(4, 3)
    ({}).backward()
    {}
"""


@pytest.mark.parametrize(
    ("loss", "samples", "tokens"),
    [
        ("model(x)", 4, None),
        ("model(x) + model(x)", 4, None),
        ("model(prompts)", 100, None),
        ("other(prompts) + model(x)", 4, None),
        ("sum(model(row) for row in x)", 4, None),
        ("sum(model(x.clone()) for time in range(9))", 36, None),
        ("model(None, input_ids=ids(10))", 4, 40),
        ("model({'ids': ids(10, padding=90)})", 4, 44),
        ("model(collections.UserDict(ids=ids(10)))", 4, 40),
        ("model(types.SimpleNamespace(batch=(x, 1)))", 4, None),
        ("model(ids(10)[..., None].float())", 4, 40),
        ("model(list(x))", 4, None),
        ("model.weight.sum()", None, None),
    ],
)
def test_the_work_in_a_step(loss, samples, tokens, timed_here):
    steps = timed_here(LOOP.format(loss, "optimizer.step()")).steps
    counted = [set(steps.get(name, [None] * 6)[2:]) for name in ("samples", "tokens")]
    assert counted == [{samples}, {tokens}]


@pytest.mark.parametrize(
    ("update", "trains"),
    [
        ("optimizer.step()", True),
        ("with torch.no_grad(): model.weight.sub_(1)", True),
        ("pass", False),
    ],
)
def test_a_backward_that_nothing_follows_is_no_training(update, trains, timed_here):
    assert timed_here(LOOP.format("model(x)", update)).trains is trains


def test_the_first_loss_that_is_not_finite(timed_here):
    trial = timed_here(LOOP.format("model(x) / (step - 3)", "optimizer.step()"))
    assert (trial.first_nonfinite_step, trial.steps["loss"].index(None)) == (4, 3)


@pytest.mark.parametrize(("value", "step"), [("nan", 6), ("-inf", None)])
def test_an_evaluations_output_may_have_a_mask_and_no_nan(value, step, timed_here):
    text = f"""import torch
model = torch.nn.Sequential(torch.nn.Identity())
for step in range(9):
    model(torch.full((7, 2), float("{value}") if step == 5 else 1.0))
"""
    trial = timed_here(text)
    assert (trial.first_nonfinite_step, trial.trains, trial.steps["samples"]) == (
        step,
        False,
        [7] * 8,
    )


WORKERS = """import sys, time, torch
shared, kept, workers = torch.ones(200 * 2**18), [], int(sys.argv[1])
class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 32
    def __getitem__(self, index):
        kept.append([float(n) for n in range(20_000)] if sys.argv[2] == "leak" else None)
        return shared[:4].clone()
model = torch.nn.Linear(4, 1)
for inputs in torch.utils.data.DataLoader(Data(), num_workers=workers):
    model(inputs).sum().backward()
    time.sleep(0.04)
"""


def test_pages_that_workers_share_count_once_and_their_growth_counts_too(timed):
    alone, forked = timed(WORKERS, 0, "leak"), timed(WORKERS, 2, "leak")
    assert 200 * MIB < alone.peak_bytes < forked.peak_bytes < alone.peak_bytes + 100 * MIB
    assert (alone.works_ahead, forked.works_ahead) == (False, True)
    for trial in (alone, forked):  # a float takes 32 bytes, and its place in the list 8
        assert growth_bytes(trial) == pytest.approx(20_000 * 40, rel=0.25)


@pytest.mark.gpu
def test_losses_and_tokens_on_a_gpu_come_back_at_the_end(timed):
    text = LOOP.format("model(ids(10).cuda()) * 0 + 6 / torch.tensor(3 - step)", "optimizer.step()")
    trial = timed(text.replace("Model(1, 1), Model", "Model(1, 1).cuda(), Model"))
    assert trial.steps["loss"] == [2, 3, 6, None, -6, -3] and trial.first_nonfinite_step == 4
    assert trial.steps["tokens"] == [40] * 6 and trial.host_peak_bytes > trial.peak_bytes > 0


SCALED = """import torch
model = torch.nn.Linear(1, 1).to({0!r})
optimizer = torch.optim.SGD(model.parameters(), lr=0)
scaler = torch.amp.GradScaler({0!r}, init_scale=8, growth_interval=2, enabled={1})
for step in range(6):
    scaler.scale(0 * model(torch.ones(1, device={0!r})).sum() + step).backward()
    scaler.step(optimizer)
    scaler.update()
"""


@pytest.mark.parametrize("is_enabled", [True, False])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_scalers_factor_is_no_part_of_the_loss(device, is_enabled, timed, timed_here):
    run = timed_here if device == "cpu" else timed
    assert run(SCALED.format(device, is_enabled)).steps["loss"] == [0, 1, 2, 3, 4, 5]


QUEUED = """import json, sys, torch
model, kept = torch.nn.Linear(1024, 1024).cuda(), []
optimizer = torch.optim.SGD(model.parameters(), lr=0)
inputs, ends = torch.ones(256, 1024, device="cuda"), []
for step in range(16):
    model(inputs).sum().backward()
    torch.empty(2**26, device="cuda").numel(), torch.cuda.reset_peak_memory_stats()
    optimizer.step()
    ends.append(torch.cuda.Event(enable_timing=True))
    ends[-1].record()
    kept += [torch.ones(2**19), torch.empty(2**18, pin_memory=True)]
    kept.append(torch.ones(2**17, device="cuda"))
torch.cuda.synchronize()
json.dump(ends[3].elapsed_time(ends[-1]) / 1e3, open(sys.argv[1], "w"))
"""


@pytest.mark.gpu
def test_a_step_on_a_gpu_ends_with_its_queued_work_and_each_memory_has_its_growth(
    timed, tmp_path, monkeypatch
):
    monkeypatch.setenv("CUDA_EMULATOR_SLOWDOWN", "8")
    trial = timed(QUEUED, tmp_path / "own.json")
    own_s = json.loads((tmp_path / "own.json").read_text())
    ours_s = sum(trial.steps["wall_s"][4:]) + sum(trial.steps["paused_s"][4:])
    assert ours_s == pytest.approx(own_s, rel=0.2)
    assert growth_bytes(trial) == pytest.approx(3 * MIB, rel=0.05)
    assert np.diff(trial.steps["device_allocated_bytes"][3:]).tolist() == [MIB / 2] * 12
    assert trial.peak_bytes > 256 * MIB  # though the script has reset it
