"""What a detector reports, and how that reaches the parent process."""

import json
import linecache
import os
from dataclasses import dataclass
from typing import Any

from pitfalls.diagnose.locations import Location

_START_FOLDER = os.getcwd() + os.sep


class StepLimitReached(BaseException):
    """Unwinds the script at --steps. Not an Exception, so that the script does not catch it."""


@dataclass
class Finding:
    kind: str
    case: str | None
    cause: str
    cost: str
    fix: str
    location: Location | None = None
    made_at: Location | None = None
    holder: str | None = None
    bytes_per_step: float | None = None
    time_per_step_s: float | None = None
    count: float | None = None
    is_note: bool = False
    slows_over_time: bool = False

    def as_json(self) -> dict[str, Any]:
        file, line = self.location or (None, None)
        made_at_file, made_at_line = self.made_at or (None, None)
        return {
            "kind": self.kind,
            "case": self.case,
            "file": file and file.removeprefix(_START_FOLDER),
            "line": line,
            "code": linecache.getline(file, line).strip() if file and line else None,
            "made_at_file": made_at_file and made_at_file.removeprefix(_START_FOLDER),
            "made_at_line": made_at_line,
            "holder": self.holder,
            "cause": self.cause,
            "cost": self.cost,
            "bytes_per_step": self.bytes_per_step,
            "time_per_step_s": self.time_per_step_s,
            "count": self.count,
            "fix": self.fix,
        }


def write_snapshot(path: str, content: dict[str, Any]) -> None:
    with open(f"{path}.part", "w", encoding="utf-8") as file:
        json.dump(content, file)
    os.replace(f"{path}.part", path)
