"""A recording as if the process had only one of its memories, so that each is judged apart."""

from collections.abc import Mapping
from dataclasses import replace

from pitfalls.store.diagnosis_folder import Recording
from pitfalls.store.records import Record
from pitfalls.store.records.heap import DeadVariable, HeapSnapshot, Holding, WideData
from pitfalls.store.records.memory import HOST, Levels, OutOfMemory, Peak
from pitfalls.store.records.operators import Sample
from pitfalls.store.records.process import Identity, Step


def memories_in(recording: Recording) -> list[str]:
    """Versions 1 and 2 add a device's steps to the host's, and so count as having one memory."""
    devices = {name for step in recording.of(Step) for name in step.device_bytes}
    devices.update(x.device for x in recording.of(Peak) if x.reserved_bytes is not None)
    return [HOST, *sorted(devices)]


def _part(all_bytes: float, on_devices: Mapping[str, float], memory: str) -> float:
    if memory == HOST:
        return max(0.0, all_bytes - sum(on_devices.values()))
    return on_devices.get(memory, 0)


def _part_of(holding: Holding, memory: str) -> Holding:
    """One with no bytes here stays, since its graph may have some."""
    size_bytes = _part(holding.size_bytes, holding.device_bytes, memory)
    share, rate = size_bytes / holding.size_bytes if size_bytes else 1, holding.graph_bytes_per_step
    return replace(
        holding,
        size_bytes=size_bytes,
        visible_bytes=share * holding.visible_bytes,
        graph_bytes_per_step=rate and _part(rate, holding.graph_device_bytes_per_step, memory),
    )


def _within(record: Record, memory: str) -> Record | None:
    match record:
        case Peak() | Levels() | WideData() | DeadVariable():
            return record if record.device == memory else None
        case OutOfMemory():
            return record if record.peak.device == memory else None
        case Sample():
            own = [x for x in record.operations if x.kind != "join" or x.device == memory]
            return replace(record, operations=own)
        case HeapSnapshot():
            record = replace(record, changed=[_part_of(x, memory) for x in record.changed])
            is_host = memory == HOST
            return record if is_host else replace(record, resident_bytes=None, heap_bytes=None)
        case Step() if memory != HOST and record.live_bytes is not None:
            allocated_bytes, _ = record.device_bytes.get(memory, (0, 0))
            return replace(record, live_bytes=allocated_bytes, python_blocks=None)
        case Identity() if memory != HOST:
            return replace(record, live_source="allocator")
    return record


def only_in(recording: Recording, memory: str) -> Recording:
    records = (_within(x, memory) for x in recording.records)
    return replace(recording, records=tuple(x for x in records if x is not None))
