"""The history of torch's CUDA allocator, which has the stack behind each block.

A process has only one. So ours ends for good when the script asks for its own, and the stacks that
we have left on older blocks are taken out of the script's snapshots.
"""

import os
from collections.abc import Iterator
from typing import Any, ClassVar

import torch

from pitfalls.capture.compat.torch_names import HISTORY_NAMES, torch_name
from pitfalls.capture.errors import tolerating

Snapshot = dict[str, Any]
"""As `torch.cuda.memory._snapshot` describes it."""

_MOST_ENTRIES = 200_000
_IS_ENABLED = "_C._cuda_isHistoryEnabled"
_RECORD = "cuda.memory._record_memory_history"


def _regions(segments: list[Any]) -> Iterator[tuple[tuple[str, int], Any]]:
    for segment in segments:
        yield ("segment", segment["address"]), segment
        yield from ((("block", block["address"]), block) for block in segment["blocks"])


class AllocatorHistory:
    _on_in_process: ClassVar[int | None] = None
    is_calling: ClassVar[bool] = False
    """So that the wrappers of torch's functions can tell our calls from the script's."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._is_over = not all(map(torch_name, HISTORY_NAMES))
        self._has_been_on = False
        self._our_frames: dict[tuple[str, int], list[Any]] = {}

    @classmethod
    def _call(cls, path: str, *arguments: Any, **named: Any) -> Any:
        cls.is_calling = True
        try:
            return torch_name(path)(*arguments, **named)
        finally:
            cls.is_calling = False

    @classmethod
    def is_scripts(cls) -> bool:
        may_be = cls._on_in_process is None and torch.cuda.is_initialized()
        return bool(may_be and torch_name(_IS_ENABLED) and cls._call(_IS_ENABLED))

    @property
    def is_on(self) -> bool:
        return not self._is_over and self._on_in_process == self._pid == os.getpid()

    def start_with_cuda(self) -> None:
        """It starts no device, and runs before the first allocation."""
        if not self._is_over:
            torch_name("cuda._lazy_call")(self.start)

    def start(self) -> None:
        """Or forgets its entries, which would otherwise read as a leak of the host's."""
        if self._is_over or self._pid != os.getpid():
            return
        with tolerating(RuntimeError, TypeError):  # an error here would be the script's
            was_on, self._is_over = self.is_on, True
            is_native = was_on or torch.cuda.get_allocator_backend() == "native"
            if was_on or (is_native and not self._call(_IS_ENABLED)):
                self._call(_RECORD, "all", "alloc", "python", _MOST_ENTRIES, clear_history=True)
                AllocatorHistory._on_in_process = self._pid
                self._is_over, self._has_been_on = False, True

    def rest(self) -> None:
        if self.is_on:
            self._call(_RECORD, None, clear_history=True)
            AllocatorHistory._on_in_process = None

    def close(self) -> None:
        self.rest()
        self._is_over = True

    def snapshot(self) -> Snapshot:
        found: Snapshot = self._call("cuda.memory._snapshot")
        return found

    def make_way(self) -> None:
        """The script is about to record or to read the history."""
        if self._has_been_on and not self._is_over and self._pid == os.getpid():
            regions = _regions(self.snapshot()["segments"])
            self._our_frames = {key: x["frames"] for key, x in regions if x.get("frames")}
        self.close()

    def remove_ours(self, snapshot: Snapshot) -> None:
        if not self._our_frames:
            return
        for entry in (x for trace in snapshot["device_traces"] for x in trace):
            key = "segment" if entry["action"].startswith("segment") else "block", entry.get("addr")
            if entry["action"].endswith("alloc"):
                self._our_frames.pop(key, None)
            elif "frames" in entry and entry["frames"] == self._our_frames.get(key):
                entry["frames"] = []
        for key, region in _regions(snapshot["segments"]):
            if "frames" in region and region["frames"] == self._our_frames.get(key):
                region["frames"] = []
