"""Counts the starts of DataLoaders. In a worker, looks at its first batch and at its own pages."""

import os
import resource
from dataclasses import replace
from types import FrameType
from typing import Any

import torch
from torch import distributed
from torch.utils.data import DataLoader, RandomSampler, SequentialSampler, get_worker_info

from pitfalls.capture.compat.device import Device
from pitfalls.capture.compat.type_info import attributes_of, class_attributes, type_info
from pitfalls.capture.errors import tolerating
from pitfalls.capture.events import Collector
from pitfalls.capture.heap.links import links_of, size_of
from pitfalls.capture.heap.values import digest_of
from pitfalls.capture.recorder import Recorder
from pitfalls.capture.sampling.step_metrics import StepMetrics
from pitfalls.capture.steps.finder import Loop, StepFinder
from pitfalls.capture.tracing.bytecode import lines_loading
from pitfalls.capture.user_code import Line, is_user_file, user_line
from pitfalls.store.records.data import CopiedPages, FirstBatch, Loader, Passes

_MANY_OBJECTS = 10_000
_FAULTS_WORTH_A_READING = 512
_MOST_DEPTH = 3
_MOST_LOADERS = 256


def _spare_cores(is_on_accelerator: bool) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(0, (cores or 1) - (1 if is_on_accelerator else torch.get_num_threads()))


def _attributes_below(dataset: Any) -> list[tuple[Any, str, Any]]:
    """Each owner, name and value, also of the data sets that it wraps."""
    found, level = [], [dataset]
    for _ in range(_MOST_DEPTH):
        named = [(owner, x.label[1:], x.child) for owner in level for x in links_of(owner, 4)]
        found += named
        level = [x for _, _, x in named if type_info(x).derives_from(torch.utils.data.Dataset)]
    return found


def _whole_data(settings: dict[str, Any]) -> int | None:
    sampler = settings.get("sampler")
    has_ranks = distributed.is_available() and distributed.is_initialized()
    gives_all = type(sampler) is RandomSampler or type(sampler) is SequentialSampler
    # With a batch sampler of the script's own, `sampler` is a default that is never used.
    if not (has_ranks and gives_all and settings.get("batch_size")):
        return None
    digests = [digest_of(x) for _, _, x in _attributes_below(settings.get("dataset"))]
    known = tuple(x for x in digests if x)
    return hash(known) if any(x.is_telling for x in known) else None


def _private_bytes() -> int:
    with open("/proc/self/smaps_rollup", "rb") as file:
        return sum(int(row.split()[1]) * 1024 for row in file if row.startswith(b"Private_Dirty"))


def _line_reading(owner: Any, name: str) -> Line | None:
    for method_name, method in class_attributes(type(owner)).items():
        code = getattr(method, "__code__", None) if type(method) is type(_line_reading) else None
        if code and method_name not in ("__init__", "__len__") and is_user_file(code.co_filename):
            for number in lines_loading(code, name, only_reads=True):
                return code.co_filename, number
    return None


class Loaders(Collector):
    def __init__(
        self, recorder: Recorder, finder: StepFinder, metrics: StepMetrics, device: Device
    ) -> None:
        self._finder = finder
        self._last_start: tuple[Line | None, int] | None = None
        """Its line, and the steps by then."""
        self._feeders: dict[Loop, Line | None] = {}
        self._passes: dict[Loop, int] = {}
        self._recorder, self._metrics, self._device = recorder, metrics, device
        self._starts: dict[Line | None, int] = {}
        self._made_at: dict[int, Line | None] = {}
        self._unwritten: dict[Line | None, Loader] = {}
        self._latest: dict[Line | None, Loader] = {}
        self._objects: tuple[Line | None, str, int] | None = None
        self._first_unheld_bytes: int | None = None
        self._faults = 0
        self._next_step = 1

    def new_loader(self, frame: FrameType, arguments: tuple[Any, ...]) -> None:
        if len(self._made_at) >= _MOST_LOADERS:
            self._made_at.clear()
        self._made_at[id(arguments[0])] = user_line(frame)

    def new_iterator(self, frame: FrameType, arguments: tuple[Any, ...]) -> None:
        if len(arguments) < 2 or not issubclass(type(arguments[1]), DataLoader):
            return
        settings, line = attributes_of(arguments[1]), user_line(frame)
        starts = self._starts[line] = self._starts.get(line, 0) + 1
        self._last_start = line, self._finder.steps
        workers, batch_size = settings.get("num_workers"), settings.get("batch_size")
        self._unwritten[line] = self._latest[line] = Loader(
            self._recorder.locate(line),
            starts,
            workers if type(workers) is int else 0,
            batch_size if type(batch_size) is int else None,
            _spare_cores(self._device.can_wait),
            self._recorder.locate(self._made_at.get(id(arguments[1]))),
            self._device.can_wait,
            _whole_data(settings) if starts == 1 else None,
        )
        if starts == 1:
            self.on_process_end()

    def on_process_end(self) -> None:
        for loop in self._finder.loops.values():
            if loop.passes > self._passes.get(loop, 0):
                self._passes[loop], line = loop.passes, self._feeders.get(loop)
                line = line if self._starts.get(line, 0) >= loop.passes else None
                self._recorder.add(Passes(loop.number, loop.passes, self._recorder.locate(line)))
        # The first loader starts before any tensor has shown where the script computes.
        while self._latest and self._device.can_wait:
            line, loader = self._latest.popitem()
            cores = _spare_cores(is_on_accelerator=True)
            if not loader.on_accelerator:
                self._unwritten[line] = replace(loader, spare_cores=cores, on_accelerator=True)
        while self._unwritten:
            self._recorder.add(self._unwritten.popitem()[1])

    def after_fetch(self, batch: Any) -> None:
        worker = get_worker_info()
        if worker is None:
            return
        if (digest := digest_of(batch)) and digest.is_telling:
            self._recorder.add(FirstBatch(worker.seed - worker.id, digest.checksum, worker.id))
        attributes = _attributes_below(worker.dataset)
        owner, name, value = max(attributes, key=lambda x: size_of(x[2]) or 0, default=(0, "", 0))
        if (size_of(value) or 0) >= _MANY_OBJECTS:
            self._objects = _line_reading(owner, name), f"dataset.{name}", size_of(value) or 0

    def on_step(self, loop: Loop, frame: FrameType) -> None:
        if self._last_start and self._last_start[1] == self._finder.steps - 1:
            self._feeders[loop] = self._last_start[0]
        self.on_process_end()
        if self._objects is None or loop.steps < self._next_step:
            return
        # A reading walks all of the process's pages, so it waits until many have been written to.
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        if faults - self._faults < _FAULTS_WORTH_A_READING:
            return
        self._faults, self._next_step = faults, loop.steps * 5 // 4 + 1
        with tolerating(OSError):
            unheld_bytes = _private_bytes() - self._metrics.last.all_live_bytes
            if self._first_unheld_bytes is None:
                self._first_unheld_bytes = unheld_bytes
            line, holder, items = self._objects
            copied_bytes = unheld_bytes - self._first_unheld_bytes
            self._recorder.add(
                CopiedPages(copied_bytes, self._recorder.locate(line), holder, items)
            )
            self._recorder.collect("copied_pages")
        self._recorder.miss("copied_pages", "this system does not tell a process's private pages")
