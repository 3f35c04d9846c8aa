"""`pitfalls cite`: a figure snippet for someone else's document."""

import re
import sys
from pathlib import Path
from urllib.parse import quote

from pitfalls.errors import UsageError, describe_unknown
from pitfalls.report import wording
from pitfalls.report.build import DEFAULT_FORMATS, load_runs
from pitfalls.report.drawing import write_figures
from pitfalls.report.figures import leading_cells, plan_figures
from pitfalls.report.markup import markdown_text

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "×": r"$\times$",
    "µ": r"\textmu{}",
    "·": r"\textperiodcentered{}",
}


def _latex_text(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in text)


def _rst_text(text: str) -> str:
    return re.sub(r"([\\*`|_])", r"\\\1", text)


def citation(run_path: Path, case: str, text_format: str) -> str:
    (run,) = load_runs([run_path])
    case = next(
        (name for name in run.stored.manifest.sources if name.lower() == case.lower()), case
    )
    if case not in run.stored.manifest.sources:
        raise UsageError(
            f"{run_path}: {describe_unknown('case', case, run.stored.manifest.sources)}"
        )
    leader = next((one for one in leading_cells(run.cells) if one.cell.case == case), None)
    if leader is None or leader.data.result is None:
        raise UsageError(f"{run_path} has no measurements of {case}")
    for warning in run.warnings:
        print(f"Warning: {warning}", file=sys.stderr)

    image = run_path / "plots" / f"{case}.png"
    if not image.is_file():
        plan = next(plan for plan in plan_figures(run.cells) if plan.name == case)
        write_figures([plan], run_path, "plots", DEFAULT_FORMATS)
    versions = leader.data.result.environment.versions
    finding = " ".join(wording.finding(leader).split())
    verdict = leader.verdict.replace("_", " ") + (f" ({leader.reason})" if leader.reason else "")
    release = versions.get("torch-pitfalls")
    caption = (
        f"{finding}. Verdict: {verdict}. Measured with torch-pitfalls {release} "
        f"on {wording.provenance([leader]).replace(' · ', ', ')}, Python {versions.get('python')}. "
        "To reproduce:"
    )
    alt_text = f"Plot of {leader.headline_metric.label}, buggy against fixed. {finding}."
    return snippet(image, alt_text, caption, wording.command(leader), text_format)


def snippet(image: Path, alt_text: str, caption: str, command: str, text_format: str) -> str:
    path = image.as_posix()
    if text_format == "md":
        return (
            f"![{markdown_text(alt_text)}]({quote(path)})\n\n*{markdown_text(caption)}* `{command}`"
        )
    if text_format == "rst":
        path = path.replace(" ", "\\ ")
        return f".. figure:: {path}\n   :alt: {alt_text}\n\n   {_rst_text(caption)} ``{command}``"
    return (
        "\\begin{figure}\n  \\centering\n"
        f"  \\includegraphics[width=\\linewidth, alt={{{_latex_text(alt_text)}}}]{{{path}}}\n"
        f"  \\caption{{{_latex_text(caption)} \\texttt{{{_latex_text(command)}}}}}\n"
        "\\end{figure}"
    )
