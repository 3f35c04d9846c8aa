import itertools
import json
import math
import shutil
from xml.etree import ElementTree

import pytest
from helpers import (
    FORMAT_1_RUN,
    FORMAT_2_RUN,
    FORMAT_3_RUN,
    FORMAT_4_RUN,
    FORMAT_5_RUN,
    ROOT,
    SPEC,
    made_up_cell,
    pitfalls,
    read_csv,
    store,
)
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

from pitfalls.analysis.verdicts import analyse_cell
from pitfalls.cli import main
from pitfalls.reference import docs, folders
from pitfalls.report import overview, style
from pitfalls.report.build import load_runs
from pitfalls.report.figures import plan_figures
from pitfalls.report.markup import markdown_text

SLOW, FAST = [3.0, 3.1, 2.9], [1.0, 1.02, 0.98]


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FORMAT_1_RUN, tmp_path / "run")


def demo(path, buggy=SLOW, fixed=FAST, sha256="0", yardstick_s=0.001, **options):
    data = made_up_cell({"buggy": buggy, "fixed": fixed}, **options)
    for trial in data.result.trials:
        trial.yardstick_s = yardstick_s
    return str(store(path, [data], sha256))


@pytest.mark.parametrize(
    "stored",
    [FORMAT_1_RUN, FORMAT_2_RUN, FORMAT_3_RUN, FORMAT_4_RUN, FORMAT_5_RUN],
    ids=lambda path: path.name,
)
def test_each_format_opens_whole_and_gives_the_same_bytes_twice(stored, tmp_path):
    for name in "ab":
        assert main(["report", str(stored), "--out", str(tmp_path / name), "--pdf"]) == 0
    files = [path.relative_to(tmp_path / "a") for path in (tmp_path / "a").rglob("*.*")]
    assert {path.suffix for path in files} == {".csv", ".md", ".html", ".svg", ".png", ".pdf"}
    assert all(
        (tmp_path / "a" / x).read_bytes() == (tmp_path / "b" / x).read_bytes() for x in files
    )
    assert docs.broken_links(tmp_path / "a/report.md") == []
    for now, then in zip(
        read_csv(tmp_path / "a/summary.csv"), read_csv(stored / "summary.csv"), strict=True
    ):
        for key in ("cell", "variant", "status", "verdict"):
            assert now[key] == then[key]
        for key in ("step_time_s", "peak_memory_bytes", "memory_growth_bytes_per_step"):
            assert float(now[key] or "nan") == pytest.approx(float(then[key] or "nan"), nan_ok=True)
    raw = [
        trial for path in stored.glob("cells/*") for trial in json.loads(path.read_text())["trials"]
    ]
    assert len(read_csv(tmp_path / "a/steps.csv")) == sum(
        len(x["steps"].get("wall_s", [])) for x in raw
    )


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[:200], "is damaged"),
        (lambda text: "[]", "format_version"),
        (lambda text: "[" * 100_000 + "]" * 100_000, "is damaged"),
        (lambda text: text.replace('"format_version":1', '"format_version":99'), "newer format"),
        (lambda text: text.replace('"device"', '"devise"'), "devise"),
    ],
)
@pytest.mark.parametrize("pattern", ["run.json", "cells/*"])
def test_a_damaged_or_newer_file_is_named(damage, words, pattern, stored, capsys):
    path = next(stored.glob(pattern))
    path.write_text(damage(path.read_text()))
    assert main(["report", str(stored)]) == 2
    message = capsys.readouterr().err
    assert path.name in message and words in message


@pytest.mark.parametrize(
    ("forged", "words"),
    [
        ({}, "appears twice"),
        ({"repeat": 7, "seed": 7}, "plans no trial"),
        ({"steps": {"wall_s": [float("inf")]}}, "wall_s"),
    ],
)
def test_trials_that_no_run_could_have_stored_are_refused(forged, words, tmp_path, capsys):
    run = demo(tmp_path / "run")
    path = tmp_path / "run/cells/demo-cpu-1.json"
    stored = json.loads(path.read_text())
    stored["trials"].append(stored["trials"][0] | forged)
    path.write_text(json.dumps(stored))
    assert main(["report", run]) == 2
    message = capsys.readouterr().err
    assert path.name in message and words in message


def test_awkward_phases_titles_and_notes_stay_text(tmp_path):
    headline = SPEC["headline"] | {"title": "内存泄漏 \U00013000"}
    data = made_up_cell(
        {"buggy": SLOW, "fixed": FAST}, headline=headline, notes=["10. is the step"]
    )
    for trial in data.result.trials:
        trial.steps["=1+1.wall_s"] = trial.steps["wall_s"]
    done = pitfalls("report", store(tmp_path, [data]))
    assert done.returncode == 0 and done.stderr.count("\n") <= 1 and "Glyph" not in done.stderr
    assert "'=1+1.wall_s" in read_csv(tmp_path / "steps.csv")[0]
    assert "<li>10. is the step</li>" in MarkdownIt().render((tmp_path / "report.md").read_text())


@pytest.mark.parametrize(("factor", "exit_code"), [(1.02, 0), (1.6, 1)])
def test_two_adaptive_runs_of_two_trials_can_show_a_regression(factor, exit_code, tmp_path):
    def stored_run(name, fixed):
        data = made_up_cell({"buggy": [300.0, 310.0], "fixed": fixed})
        data.cell.repeats = "auto"
        return str(store(tmp_path / name, [data]))

    runs = stored_run("old", [1.0, 1.04]), stored_run("new", [factor, factor * 1.03])
    assert main(["compare", *runs]) == exit_code


@pytest.mark.parametrize(("metric", "is_clipped"), [("step_time_s", True), ("max(time_s)", False)])
def test_a_spike_is_clipped_unless_it_is_the_finding(metric, is_clipped, tmp_path):
    headline = {"metric": metric, "title": "{ratio}", "plot": "seeds"}
    data = made_up_cell({"buggy": SLOW, "fixed": FAST}, headline=headline)
    data.trials("buggy")[0].steps["wall_s"][4] = 30.0
    store(tmp_path, [data])
    plan = next(x for x in plan_figures(load_runs([tmp_path])[0].cells) if x.name == "demo")
    assert (plan.draw().axes[0].get_ylim()[1] < 30) == is_clipped


def test_a_partial_run_names_what_is_missing(tmp_path, capsys):
    run = demo(tmp_path / "run")
    (tmp_path / "run/cells/demo-cpu-1.json").unlink()
    assert main(["report", run]) == 0
    assert "cells/demo-cpu-1.json is missing" in capsys.readouterr().out


@pytest.mark.parametrize("plot", ["steps", "seeds", "bars", "phases", "waits", "budget"])
def test_a_cell_whose_trials_all_died_at_once_still_gets_a_report(plot, tmp_path):
    headline = {"metric": "step_time_s", "title": "{ratio} slower", "plot": plot}
    cells = [
        made_up_cell({"buggy": SLOW, "fixed": FAST}, batch_size=n, headline=headline)
        for n in (1, 2)
    ]
    for trial in (trial for data in cells for trial in data.result.trials):
        trial.status, trial.cause, trial.steps = "crashed", "killed by SIGSEGV", {}
    assert main(["report", str(store(tmp_path / "run", cells))]) == 0
    assert "buggy: killed by SIGSEGV" in (tmp_path / "run/report.md").read_text()
    assert {row["step_time_s"] for row in read_csv(tmp_path / "run/summary.csv")} == {""}


def test_runs_stand_side_by_side_and_are_never_pooled(tmp_path):
    runs = [demo(tmp_path / "laptop"), demo(tmp_path / "server", buggy=[30.0] * 3, device="cuda")]
    assert main(["report", *runs, "--out", str(tmp_path / "both")]) == 0
    rows = [row for row in read_csv(tmp_path / "both/summary.csv") if row["variant"] == "buggy"]
    assert {row["run"]: round(float(row["step_time_s"])) for row in rows} == {
        "laptop": 3,
        "server": 30,
    }
    assert docs.broken_links(tmp_path / "both/report.md") == []


@pytest.mark.parametrize(
    ("change", "exit_code", "words"),
    [
        ({"torch": "3.0"}, 0, "| torch | 2.0 | 3.0 |"),
        ({"buggy": [6.0, 6.1, 5.9]}, 1, "3 s | 6 s | regression"),
        ({"buggy": [6.0, 6.1, 5.9], "yardstick_s": 0.002}, 0, "6 s | machine 2.00× slower"),
        ({"buggy": [6.0, 6.1, 5.9], "yardstick_s": 0.0012}, 1, "6 s | regression"),
        ({"buggy": [6.0, 6.1, 5.9], "yardstick_s": None}, 1, "6 s | regression"),
        ({"fixed": [0.5, 0.51, 0.49], "yardstick_s": 0.0005}, 0, "machine 2.00× faster"),
        ({"yardstick_s": 0.0005}, 0, "0 regressions"),
        ({"buggy": [3.1, 3.2, 3.15]}, 0, "0 regressions"),
        ({"buggy": [3.0, 9.0, 30.0]}, 0, "0 regressions"),
        ({"fixed": [0.5, 0.51, 0.49]}, 0, "improvement"),
        ({"buggy": FAST}, 1, "reproduced | not_reproduced"),
        ({"buggy": [6.0, 6.1, 5.9], "sha256": "1"}, 4, "source changed"),
        ({"buggy": [6.0, 6.1, 5.9], "steps": 7}, 4, "other steps"),
    ],
)
def test_compare(change, exit_code, words, tmp_path, capsys):
    assert main(["compare", demo(tmp_path / "old"), demo(tmp_path / "new", **change)]) == exit_code
    assert words in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(("growth_bytes", "exit_code"), [(2_000, 0), (50_000, 1)])
def test_a_slower_machine_does_not_excuse_a_new_leak(growth_bytes, exit_code, tmp_path):
    for name, step_bytes, yardstick_s in (("old", 0, 0.001), ("new", growth_bytes, 0.1)):
        data = made_up_cell({"buggy": SLOW, "fixed": FAST})
        for trial in data.result.trials:
            trial.yardstick_s = yardstick_s
            trial.steps["live_bytes"] = [step * step_bytes for step in range(data.cell.steps)]
        store(tmp_path / name, [data])
    assert main(["compare", str(tmp_path / "old"), str(tmp_path / "new")]) == exit_code


@pytest.mark.parametrize(
    ("text_format", "parts"),
    [
        ("md", ["![Plot of", r"\<b\> 5%"]),
        ("rst", [".. figure::", ":alt:"]),
        ("latex", [r"\caption{", r"5\%", r"batch\_size"]),
    ],
)
def test_cite(text_format, parts, tmp_path, capsys):
    run = demo(tmp_path / "run", headline={"metric": "step_time_s", "title": "<b> 5% {buggy}"})
    assert main(["cite", run, "demo", "--format", text_format]) == 0
    snippet = capsys.readouterr().out
    for part in (
        *parts,
        "3 s",
        "Test CPU",
        "torch 2.0",
        "pitfalls run case=demo",
        "plots/demo.png",
    ):
        assert part in snippet
    assert (tmp_path / "run/plots/demo.png").is_file()


@given(
    st.text("ab1 .*_[]()<>&;#|\\!~$-+", min_size=1)
    .map(lambda text: " ".join(text.split()))
    .filter(bool)
)
def test_text_stays_text_in_markdown(text):
    (inline,) = MarkdownIt().parseInline(markdown_text(text))
    assert [(token.type, token.content) for token in inline.children] == [("text", text)]


def test_text_stays_text_in_csv(tmp_path):
    main(["report", demo(tmp_path / "run", swept={"case.params.name": "=1+1"})])
    assert read_csv(tmp_path / "run/summary.csv")[0]["case.params.name"] == "'=1+1"


def collisions(plan):
    with style.house_style():
        figure = plan.draw()
        renderer = FigureCanvasAgg(figure).get_renderer()
        drawn, draw = [], Text.draw
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Text, "draw", lambda text, r: (drawn.append(text), draw(text, r)))
            figure.draw_without_rendering()
        boxes = [
            (x.get_text(), x.get_window_extent(renderer).padded(-1))
            for x in drawn
            if x.get_text() and x.get_visible()
        ]
    assert len(boxes) > 4
    page = figure.bbox
    cut_off = [
        text for text, box in boxes if not (page.contains(*box.p0) and page.contains(*box.p1))
    ]
    return cut_off + [
        (a, b) for (a, one), (b, other) in itertools.combinations(boxes, 2) if one.overlaps(other)
    ]


def test_no_labels_overlap_in_a_sweep_of_fifty(tmp_path):
    cells = [
        made_up_cell(
            {"buggy": [size * x for x in SLOW], "fixed": FAST, "a": SLOW, "b": FAST},
            batch_size=size,
            device=device,
            title="Long title " * 12,
        )
        for device in ("cpu", "cuda")
        for size in range(1000, 26_000, 1000)
    ]
    cells += [
        made_up_cell(
            {"buggy": SLOW, "fixed": FAST},
            case="names",
            swept={"case.params.x": f"{n} rather long name"},
        )
        for n in range(12)
    ]
    (run,) = load_runs([store(tmp_path / "run", cells)])
    plans = plan_figures(run.cells)
    assert {"demo-main-by-batch_size", "names-main-by-params_x", "demo-main-cuda-phases"} <= {
        plan.name for plan in plans
    }
    assert [(plan.name, found) for plan in plans if (found := collisions(plan))] == []


def texts_of(svg):
    return ["".join(node.itertext()) for node in ElementTree.fromstring(svg).findall(".//{*}text")]


def test_a_compact_svg_keeps_its_text_as_written(tmp_path):
    title = 'M 1.23456 z id="g_1"'
    main(["report", demo(tmp_path / "run", headline={"metric": "step_time_s", "title": title})])
    assert title in texts_of((tmp_path / "run/plots/demo.svg").read_text())


def test_the_headline_is_the_symptom_where_the_hardware_shows_it(tmp_path):
    slower = SPEC["claims"]["slower"]
    spec = {
        "claims": {
            "slower": slower | {"hardware": "accelerator"},
            "why": {"says": "Why.", "shows": "mechanism", "same": ["loss"]},
        },
        "headline": {
            "plot": "waits",
            "metric": "step_time_s",
            "title": "Symptom: {ratio}",
            "otherwise": {"metric": "median(loss)", "title": "Mechanism: {buggy}"},
        },
    }
    cells = [
        made_up_cell({"buggy": SLOW, "fixed": FAST}, device=device, batch_size=size, **spec)
        for device, size in (("cpu", 1), ("lazy", 8))
    ]
    (run,) = load_runs([store(tmp_path / "run", cells)])
    plans = {plan.name: plan.alt_text for plan in plan_figures(run.cells) if not plan.supporting}
    del plans["_overview"]  # and sizes that differ by device are no sweep
    assert plans == {"demo": "Symptom: 3×", "demo-main-cpu": "Mechanism: 1"}


def test_every_page_about_lazy_says_what_it_is(tmp_path, capsys):
    run = shutil.copytree(FORMAT_2_RUN, tmp_path / "run")
    main(["report", str(run)])
    pages = [capsys.readouterr().out]
    main(["cite", str(run), "item_sync"])
    pages += [
        capsys.readouterr().out,
        " ".join(texts_of((run / "plots/item_sync.svg").read_text())),
    ]
    pages += [(run / name).read_text() for name in ("report.md", "report.html")]
    pages.append((ROOT / "docs/cases/item_sync.md").read_text())
    for page in pages:
        assert "not a GPU" in page and "optimizer sgd in place of adam" in page


def test_no_labels_overlap_in_the_reference_runs(is_thorough):
    """Each overview, and a case's plots from the first reference that has them."""
    runs = load_runs(folders.reference_folders(ROOT))
    plans = {
        (x.name, x.case or run.label): x for run in reversed(runs) for x in plan_figures(run.cells)
    }
    wordiest = sorted(plans.values(), key=lambda plan: (bool(plan.case), -len(plan.alt_text)))
    chosen = wordiest if is_thorough else wordiest[:24]
    assert [(plan.name, found) for plan in chosen if (found := collisions(plan))] == []


@pytest.mark.parametrize(
    ("buggy", "fixed", "changes", "ratio", "label"),
    [
        (SLOW, FAST, {}, 3, "3×"),
        (FAST, SLOW, {}, 1 / 3, "0.333×, not reproduced"),
        (SLOW, [0.0] * 3, {}, math.inf, ">100×, inconclusive"),
        (SLOW, FAST, {"hardware": "accelerator"}, None, "mechanism only"),
        (SLOW, FAST, {"needs_scale": "full"}, None, "mechanism only"),
    ],
)
def test_the_overview_draws_a_bar_only_for_a_measured_symptom(buggy, fixed, changes, ratio, label):
    why = {"says": "Why.", "shows": "mechanism", "same": ["loss"]}
    claims = {"slower": SPEC["claims"]["slower"] | changes, "why": why}
    one = analyse_cell(made_up_cell({"buggy": buggy, "fixed": fixed}, claims=claims))
    effect = overview.effect_of(one)
    assert (effect.ratio, effect.bar_label) == (pytest.approx(ratio), label)
    assert (effect.reach > 0) == (ratio is not None and ratio > 1)


def test_a_variant_that_did_not_finish_is_no_large_effect():
    data = made_up_cell({"buggy": SLOW, "fixed": FAST})
    data.trials("buggy")[0].status = "oom"
    effect = overview.effect_of(analyse_cell(data))
    assert effect.reach == 0 and effect.bar_label.startswith("buggy: out of memory")


@pytest.mark.slow
def test_the_docs_check_sees_a_stale_page_and_a_broken_link(tmp_path):
    for name in ("docs", "results/reference", "results/oldest-torch"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in ("README.md", "CHANGELOG.md", "results/calibration.json", "results/diagnoses.json"):
        shutil.copy(ROOT / name, tmp_path / name)
    with (tmp_path / "docs/cases/item_sync.md").open("a") as page:
        page.write("[gone](../method.md#no-such-heading)")
    assert {
        "docs/cases/item_sync.md is stale: run `make docs`",
        "docs/cases/item_sync.md has a broken link: ../method.md#no-such-heading",
    } <= set(docs.problems(tmp_path))
