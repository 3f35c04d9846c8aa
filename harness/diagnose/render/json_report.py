"""A diagnosis as JSON. Its keys are public, and a test pins them."""

import json
from typing import Any

from pitfalls.devices import device_type
from pitfalls.diagnose.model import Diagnosis, Finding, LineTime, Memory, Part
from pitfalls.diagnose.render.wording import cause_of, cost_of, fix_of
from pitfalls.store.records.location import Location, file_and_cell

JSON_VERSION = 1


def _location_json(location: Location | None) -> dict[str, Any]:
    if location is None:
        return dict.fromkeys(("file", "cell", "line", "code"))
    file, cell = file_and_cell(location.file)
    return {"file": file, "cell": cell, "line": location.line, "code": location.code}


def _parts_json(parts: tuple[Part, ...], key: str) -> list[dict[str, Any]]:
    return [{"name": x.name, key: x.amount, "parts": _parts_json(x.parts, key)} for x in parts]


def _line_json(line: LineTime) -> dict[str, Any]:
    figures = {"share": line.share, "time_per_step_s": line.time_per_step_s}
    return {
        **_location_json(line.location),
        **figures,
        "during": line.during,
        "waiting_s": line.waiting_s,
        "device_s": line.device_s,
        "parts": _parts_json(line.parts, "time_per_step_s"),
    }


def _peak_json(memory: Memory) -> dict[str, Any]:
    peak = memory.peak
    return {
        "bytes": peak.size_bytes,
        "device": device_type(peak.device),
        "memory": peak.device,
        "reserved_bytes": peak.reserved_bytes,
        "stack": list(map(_location_json, peak.stack)),
        "by_kind": peak.by_kind,
        "by_line": [
            _location_json(x.location)
            | {"bytes": x.size_bytes, "parts": _parts_json(x.parts, "bytes")}
            for x in memory.by_line
        ],
        "ran_out": memory.has_run_out,
        "requested_bytes": memory.requested_bytes,
    }


def _finding_json(finding: Finding) -> dict[str, Any]:
    made_at = _location_json(finding.made_at)
    return {
        "kind": finding.kind.name,
        "case": finding.message.case,
        **_location_json(finding.location),
        **{f"made_at_{key}": made_at[key] for key in ("file", "cell", "line")},
        "holder": finding.holder,
        "setting": finding.setting,
        "memory": finding.memory,
        "process": finding.process,
        "cause": cause_of(finding),
        "cost": cost_of(finding),
        "bytes_per_step": finding.bytes_per_step,
        "growth_share": finding.growth_share,
        "time_per_step_s": finding.time_per_step_s,
        "count": finding.count,
        "fix": fix_of(finding),
        "saves_time_per_step_s": finding.saving.time_per_step_s,
        "saves_time_share": finding.saving.time_share,
        "saves_peak_bytes": finding.saving.peak_bytes,
        "saves_basis": finding.saving.basis,
    }


def as_json(diagnosis: Diagnosis) -> str:
    times, not_checked = diagnosis.times, diagnosis.not_checked
    gaps = [{"kind": x.kind, "reason": "; ".join(x.reasons)} for x in not_checked or ()]
    content = {
        "format_version": JSON_VERSION,
        "verdict": diagnosis.verdict,
        "script": diagnosis.script,
        "script_exit_code": diagnosis.script_exit_code,
        "steps": diagnosis.steps,
        "saw_training": diagnosis.saw_training,
        "findings": list(map(_finding_json, diagnosis.findings)),
        "notes": list(map(_finding_json, diagnosis.notes)),
        "silenced": [_finding_json(x) | {"silenced_by": x.silenced_by} for x in diagnosis.silenced],
        "not_checked": None if not_checked is None else gaps,
        "not_watched": diagnosis.not_watched,
        "probe_error": diagnosis.probe_error,
        "refused_comments": diagnosis.refused_comments,
        "growth_bytes": diagnosis.growth_bytes,
        "explained_share": diagnosis.explained_share,
        "processes": [{"name": x.name, "steps": x.steps} for x in diagnosis.processes],
        "gpu": diagnosis.gpu,
        "time_by_phase": (times and times.by_phase) or None,
        "time_by_line": list(map(_line_json, times.by_line)) if times else [],
        "waiting_per_step_s": times and times.waiting_s,
        "device_time_per_step_s": times and times.device_s,
        "set_up_s": times and times.set_up_s,
        "peak": diagnosis.memory and _peak_json(diagnosis.memory),
        "peaks": list(map(_peak_json, diagnosis.memories)),
    }
    return json.dumps(content, indent=2) + "\n"
