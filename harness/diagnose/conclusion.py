"""From a run that has just ended to its diagnosis, while its source is still at hand."""

import platform
from contextlib import suppress
from functools import cache
from pathlib import Path

from pitfalls.diagnose.accepted import commented_kinds
from pitfalls.diagnose.capture.source_files import file_shown_as, lines_of
from pitfalls.diagnose.findings import Diagnosis
from pitfalls.diagnose.notebook import code_cells
from pitfalls.diagnose.rules.judge import judge
from pitfalls.errors import PitfallsError, UsageError
from pitfalls.probes.machine import cpu_name, installed_version
from pitfalls.store.diagnosis_folder import DiagnosisFolder, Excerpt, Launch
from pitfalls.store.place import Place, file_and_cell
from pitfalls.store.privacy import as_unicode

_CONTEXT_LINES = 3


@cache
def _machine() -> str:
    torch_version = installed_version("torch") or "of unknown version"
    return f"{cpu_name()} · Python {platform.python_version()} · torch {torch_version}"


def _source_lines(name: str, start_folder: str) -> list[str]:
    path = file_shown_as(name, start_folder)
    lines, (notebook, number) = lines_of(path), file_and_cell(path)
    if lines or number is None:
        return lines
    with suppress(UsageError, KeyError):
        return code_cells(Path(notebook))[number].source.split("\n")
    return []


def _excerpt(place: Place, lines: list[str], kinds: dict[int, list[str]]) -> Excerpt:
    first = max(1, place.line - _CONTEXT_LINES)
    shown = lines[first - 1 : place.line + _CONTEXT_LINES]
    if "".join(lines[place.line - 1 : place.line]).strip() != place.code:  # edited meanwhile
        first, shown = place.line, [place.code]
        kinds = {first: commented_kinds(place.file, shown)[0].get(1, [])}
    while shown and not shown[-1].strip():
        shown.pop()
    ignore = kinds.get(place.line, [])
    return Excerpt(first_line=first, lines=list(map(as_unicode, shown)), ignore=ignore)


def conclude(folder: DiagnosisFolder, launch: Launch, start_folder: str) -> Diagnosis:
    """Adds to `launch` what a later report needs of the source and the machine, and stores that."""
    launch.machine = _machine()
    try:
        _, recordings = folder.load()
    except UsageError as error:  # the script has cleared or overwritten the folder
        diagnosis = judge(launch, [])
        diagnosis.probe_error = str(error)
        return diagnosis
    diagnosis = judge(launch, recordings)
    every = (*diagnosis.findings, *diagnosis.silenced, *diagnosis.notes)
    places, refused = [x.place for x in every if x.place], []
    for file in dict.fromkeys(place.file for place in places):
        lines = _source_lines(file, start_folder)
        kinds, problems = commented_kinds(file, lines)
        refused += problems
        for place in (x for x in places if x.file == file):
            launch.excerpts[as_unicode(f"{file}:{place.line}")] = _excerpt(place, lines, kinds)
    if any(excerpt.ignore for excerpt in launch.excerpts.values()):
        diagnosis = judge(launch, recordings)
    diagnosis.refused_comments = refused
    with suppress(PitfallsError):  # a full disk must not cost the report too
        folder.write_launch(launch)
    return diagnosis
