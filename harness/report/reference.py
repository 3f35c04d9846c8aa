"""`python -m pitfalls.report.reference RUN DEST [--data-only]`: a run small enough to commit.

It keeps every raw step, gzipped. `pitfalls report` rebuilds what it leaves out.
"""

import gzip
import shutil
import sys
from pathlib import Path

from pitfalls.errors import PitfallsError
from pitfalls.report.build import load_runs, render_page, write_figure
from pitfalls.report.figures import plan_figures
from pitfalls.report.tables import csv_files
from pitfalls.store.files import write_atomically

MAX_BYTES = 5_000_000


def pack(source: Path, destination: Path, *, with_report: bool) -> None:
    runs = load_runs([source])
    if runs[0].stored.gaps or any(cell.verdict == "error" for cell in runs[0].cells):
        raise PitfallsError(
            f"{source} is partial or has errors, so {destination} is left as it was"
        )
    draft = source.with_name(f"{source.name}.packed")
    shutil.rmtree(draft, ignore_errors=True)
    for path in (source / "run.json", *source.glob("cells/*.json")):
        content = gzip.compress(path.read_bytes(), mtime=0)
        write_atomically(draft / f"{path.relative_to(source)}.gz", content)
    write_atomically(draft / "summary.csv", csv_files(runs)["summary.csv"])
    if with_report:
        plans = [plan for plan in plan_figures(runs[0].cells) if not plan.supporting]
        pictures = [write_figure(plan, draft, "plots", ["svg"]) for plan in plans]
        write_atomically(draft / "report.md", render_page("report.md", runs, [pictures]))
    size_bytes = sum(path.stat().st_size for path in draft.rglob("*") if path.is_file())
    if size_bytes > MAX_BYTES:
        raise PitfallsError(f"{draft} takes {size_bytes:,} bytes, over the limit of {MAX_BYTES:,}")
    shutil.rmtree(destination, ignore_errors=True)
    shutil.move(draft, destination)


if __name__ == "__main__":
    try:
        pack(Path(sys.argv[1]), Path(sys.argv[2]), with_report="--data-only" not in sys.argv)
    except PitfallsError as error:
        sys.exit(f"reference: {error}")
