"""Each case's claims hold, and stop holding when its fault is taken away.

Untimed claims are judged on a run made now. Timed ones are judged on the reference's stored steps,
which must be of the present source, so that nothing here depends on this machine's speed.
"""

import shutil
from dataclasses import replace

import pytest
from helpers import ROOT, run_plan

from pitfalls.analysis.samples import CellData
from pitfalls.analysis.schedule import judge_all
from pitfalls.analysis.verdicts import CONFIRMED, analyse_cell
from pitfalls.catalogue.discovery import built_in_cases, find_cases
from pitfalls.catalogue.metrics import Metric
from pitfalls.reference import shelf
from pitfalls.run.overrides import parse_overrides
from pitfalls.run.plan import make_plan
from pitfalls.store.folder import RunFolder

CASES = built_in_cases()
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
# For each variant, the one whose trials it gets.
MUTATIONS = {
    "swapped": {"buggy": "fixed", "fixed": "buggy"},
    "both fixed": {"buggy": "fixed"},
    "both buggy": {"fixed": "buggy"},
}


@pytest.fixture(scope="module")
def reference():
    return RunFolder(ROOT / shelf.MAIN).load()


def is_timed(claim):
    return bool(claim.metric) and Metric.parse(claim.metric).column.endswith("_s")


def run_untimed(workers, out, *overrides):
    plan = make_plan(parse_overrides([*overrides, "scale=smoke"]))
    for spec in (job.cell.spec for job in plan.jobs):
        claims = spec.claims.items()
        spec.claims = {
            name: claim.model_copy(update={"when": "0"}) if is_timed(claim) else claim
            for name, claim in claims
        }
    return [one.data for one in run_plan(workers, out, plan)]


def unmet_claims(cells):
    return [
        f"{data.cell.id}, {name}: {found.outcome}, {found.detail} {found.note}"
        for data in cells
        for name, found in judge_all(data).items()
        if found.outcome not in ("holds", "not_applicable")
    ]


def stored_cells(reference, case):
    assert shelf.is_current(case, reference), "the case has changed: run `make reference`"
    return [
        CellData(cell, reference.results[cell.id])
        for cell in reference.manifest.cells
        if cell.case == case.name and cell.batch_size == cell.own_batch_size
    ]


@each_case
def test_case_runs_and_its_claims_hold(case, workers, reference, tmp_path):
    fresh = run_untimed(workers, tmp_path, f"case={case.name}")
    assert [one.reason for one in map(analyse_cell, fresh) if one.verdict == "error"] == []
    assert all(len(x.trials(name, "time_s")) >= 2 for x in fresh for name in x.cell.variants)
    assert unmet_claims(fresh) == []
    stored = stored_cells(reference, case)
    assert unmet_claims(stored) == []
    assert stored and all(analyse_cell(data).verdict in CONFIRMED for data in stored)


@each_case
@pytest.mark.parametrize("mutation", MUTATIONS)
def test_no_cell_is_confirmed_without_the_fault_or_the_fix(case, mutation, reference):
    verdicts = set()
    for data in stored_cells(reference, case):
        trials = [
            trial.model_copy(update={"variant": variant})
            for variant in data.cell.variants
            for trial in data.trials(MUTATIONS[mutation].get(variant, variant))
        ]
        mutated = replace(data, result=data.result.model_copy(update={"trials": trials}))
        assert unmet_claims([mutated])
        verdicts.add(analyse_cell(mutated).verdict)
    assert not verdicts & set(CONFIRMED)


@pytest.mark.parametrize("ending", ["buggy = fixed", "buggy, fixed = fixed, buggy"])
def test_a_mutated_source_fails_both_checks(ending, workers, reference, tmp_path):
    case = CASES["loss_sum_tensor"]
    (tmp_path / "mutant.py").write_text(f"{case.module_path.read_text()}\n{ending}\n")
    shutil.copy(case.yaml_path, tmp_path / "mutant.yaml")
    assert unmet_claims(run_untimed(workers, tmp_path / "out", f"case_dir={tmp_path}"))
    with pytest.raises(AssertionError, match="make reference"):
        stored_cells(reference, replace(find_cases(tmp_path)["mutant"], name=case.name))


@pytest.mark.parametrize(
    ("name", "claim", "sound", "broken"),
    [
        (
            "slice_pins_storage",
            "fix_is_flat",
            "device=run.device)\n",
            "device=run.device)\n    features = torch.stack([features] * run.params.tokens)[0]\n",
        ),
        ("cat_in_loop", "same_rows", "torch.cat(chunks)", "torch.cat(chunks[::-1])"),
        ("cat_in_loop", "same_rows", "torch.cat(chunks)", "torch.cat(chunks[1:])"),
        ("item_sync", "reads_each_step", "+= loss.item()", "+= loss.item() * labels[0].item()"),
    ],
)
def test_a_claim_catches_a_subtly_wrong_variant(name, claim, sound, broken, run, tmp_path):
    source = CASES[name].module_path.read_text()
    assert source.count(sound) == 1
    (tmp_path / "broken.py").write_text(source.replace(sound, broken))
    shutil.copy(CASES[name].yaml_path, tmp_path / "broken.yaml")
    sizes = ("scale=smoke", "repeats=2", "workload=main", "variants=buggy,fixed")
    (cell,) = run(f"case_dir={tmp_path}", "device=cpu", *sizes)
    assert cell.judgements[claim].outcome == "refuted"
