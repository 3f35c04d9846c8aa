"""A diagnosis as text for a terminal."""

import textwrap

from pitfalls.diagnose.model import Diagnosis, Finding
from pitfalls.diagnose.render.overview import overview_text
from pitfalls.diagnose.render.wording import (
    ABOUT_NOTES,
    UNKNOWN_COVERAGE,
    fields_of,
    not_checked_lines,
    remarks,
    silenced_line,
    summary,
)
from pitfalls.report.markup import printable


def _entry(number: str, finding: Finding, has_device: bool) -> str:
    fields = fields_of(finding, has_device)
    labels = {"change": "at"} if fields["fix"].startswith("Nothing") else {}
    lines = [
        textwrap.fill(
            text,
            100,
            initial_indent=f"   {labels.get(name, name):<9}",
            subsequent_indent=" " * 12,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for name, text in fields.items()
    ]
    return "\n".join((f"{number} {finding.kind.name}", *lines))


def as_text(diagnosis: Diagnosis, *, all_notes: bool = False) -> str:
    parts = ["\n".join((f"pitfalls diagnose: {summary(diagnosis)}", *remarks(diagnosis)))]
    has_device = diagnosis.has_device
    parts += [_entry(f"{n}.", x, has_device) for n, x in enumerate(diagnosis.findings, 1)]
    if diagnosis.silenced:
        parts.append("\n   ".join(("Silenced:", *map(silenced_line, diagnosis.silenced))))
    if notes := [note for note in diagnosis.notes if all_notes or not note.is_free_here]:
        parts += [f"Notes: {ABOUT_NOTES}", *(_entry("-", x, has_device) for x in notes)]
    parts += overview_text(diagnosis)
    if diagnosis.not_checked is None:
        parts.append(f"Not checked: {UNKNOWN_COVERAGE}")
    elif lines := not_checked_lines(diagnosis.not_checked):
        wrapped = (
            textwrap.fill(x, 100, initial_indent="   ", subsequent_indent=" " * 6) for x in lines
        )
        parts.append("\n".join(("Not checked, in whole or in part:", *wrapped)))
    if diagnosis.not_watched:
        parts.append(printable(f"Not watched: {'; '.join(diagnosis.not_watched)}."))
    return "\n\n".join(parts)
