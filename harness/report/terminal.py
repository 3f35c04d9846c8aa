"""The verdict table, and the catalogue, as a terminal shows them."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pitfalls.analysis.verdicts import RunAnalysis
from pitfalls.report import wording

_COLOURS = {
    "reproduced": "green",
    "mechanism_only": "cyan",
    "inconclusive": "yellow",
    "not_reproduced": "red",
    "error": "bold red",
    "skipped": "dim",
}


def print_verdicts(run: RunAnalysis) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 400  # a log file has no edge to wrap at
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, title=run.label or None)
    for heading in ("case", "device", "batch", "verdict", "buggy", "fixed"):
        table.add_column(heading, no_wrap=heading != "case", overflow="fold")
    has_room = console.width >= 110
    if has_room:
        table.add_column("metric")
    for one in run.cells:
        table.add_row(
            f"{wording.case_label(one)} {wording.swept_label(one)}".strip(),
            one.data.device,
            str(one.cell.batch_size),
            Text(one.verdict, _COLOURS[one.verdict]),
            wording.headline_value(one, "buggy"),
            wording.headline_value(one, "fixed"),
            *([one.headline_metric.label] if has_room else []),
        )
    console.print()
    console.print(table)
    console.print()
    skipped: dict[str, list[str]] = {}
    for one in run.cells:
        if one.verdict == "skipped":
            skipped.setdefault(one.reason, []).append(one.cell.case)
    lines = [
        f"{wording.count_of(len(cases), 'cell')} skipped"
        + (f" ({cases[0]})" if len(set(cases)) == 1 else "")
        + f": {why}"
        for why, cases in skipped.items()
    ]
    lines += [
        f"{wording.cell_label(one)}: {one.verdict}: {one.reason}"
        for one in run.cells
        if one.reason and one.verdict != "skipped"
    ]
    if notice := wording.lazy_notice(run.cells):
        lines.append(notice.replace("`", ""))
    for line in (*lines, *(f"Warning: {warning}" for warning in run.warnings)):
        console.print(line, soft_wrap=True)
