"""Times the steady loop in this process, by the method named. Prints seconds, or a ratio."""

import statistics
import sys
import tempfile
import time
from collections.abc import Mapping
from typing import Any

import torch

from pitfalls.calibration.subjects.steady import make_step

STEPS = 30
PAIRED_ROUNDS = 90
torch.set_num_threads(1)
step = make_step(width=256, batch_size=512)


def bare_s(steps: int) -> float:
    times_s = []
    for _ in range(steps):
        started_s = time.perf_counter()
        step()
        times_s.append(time.perf_counter() - started_s)
    return statistics.median(times_s[2:])


def recorded_s(steps: int) -> float:
    from pitfalls.api import Run, Steps
    from pitfalls.probes.device import Device
    from pitfalls.run.messages import TrialRequest
    from pitfalls.run.recorder import Recorder
    from pitfalls.run.worker import write_to_spool

    def variant(run: Run) -> Steps:
        for _ in run.steps():
            with run.phase("train"):
                loss = step()
            yield loss

    times_s: list[float] = []
    with tempfile.TemporaryFile() as spool:

        def emit(number: int | None, values: Mapping[str, Any]) -> None:
            write_to_spool(spool.fileno(), None, number, values)
            times_s.extend([values["wall_s"]] if number is not None else [])

        request = TrialRequest("", False, "fixed", "main", "cpu", 1, steps, 0)
        Recorder(request, Device(), emit).drive(variant, lambda: None)
    return statistics.median(times_s[2:])


def paired_ratio() -> float:
    """Short blocks in turn, so that both sides meet the same noise."""
    ratios = []
    for _ in range(PAIRED_ROUNDS):
        first, second, third, fourth = bare_s(5), recorded_s(5), recorded_s(5), bare_s(5)
        ratios.append((second + third) / (first + fourth))
    return statistics.median(ratios)


def main(method: str) -> None:
    if method == "pyperf":
        import pyperf

        runner = pyperf.Runner(processes=5, program_args=("-m", __spec__.name, method))
        runner.parse_args(sys.argv[2:])
        runner.bench_func("step", step)
    elif method == "torch":
        from torch.utils.benchmark import Timer

        print(Timer("step()", globals={"step": step}).blocked_autorange(min_run_time=0.4).median)
    elif method == "bare":
        print(bare_s(STEPS))
    else:
        print(paired_ratio())


if __name__ == "__main__":
    main(sys.argv[1])
