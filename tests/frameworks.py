"""The faults in tests/scripts/frameworks, each with the edit that follows its advice.

    python tests/frameworks.py [NAME ...]    measures what each edit saves, with `pitfalls compare`

That needs the environment of `make test-frameworks`, and a quiet machine.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from helpers import ROOT, diagnose, pitfalls, read_csv

SCRIPTS = ROOT / "tests" / "scripts" / "frameworks"
SAVED = ROOT / "tests" / "data" / "framework_savings.json"
MEASURES = ("mean_step_time_s", "peak_memory_bytes", "run_time_s")


class Fault(NamedTuple):
    kind: str
    code: str
    """A part of the line to change."""
    word: str
    """That the advice must have."""
    edits: dict[str, str]


def raised(kind, setting, old, new):
    return Fault(kind, f"{setting}={old}", setting, {f"{setting}={old}": f"{setting}={new}"})


def passed(kind, call, setting, value):
    return Fault(kind, call, setting, {"use_cpu=True": f"use_cpu=True, {setting}={value}"})


FAULTS = {
    "accelerate_accumulation": Fault(
        "needless_collective",
        "accelerator.backward(",
        "accelerator.accumulate",
        {
            "cpu=True": "cpu=True, gradient_accumulation_steps=8",
            "        accelerator.backward": "        with accelerator.accumulate(model):\n"
            "            accelerator.backward",
            "        if number % 8 == 0:\n": "",
        },
    ),
    "diffusers_decoding": Fault(
        "memory_spike",
        "vae.decode",
        "enable_slicing",
        {"scheduler = ": "vae.enable_slicing()\nscheduler = "},
    ),
    "hf_eager_attention": raised("large_temporary", "attn_implementation", '"eager"', '"sdpa"'),
    "hf_eval_logits": Fault(
        "quadratic_copy",
        "Trainer(model",
        "preprocess_logits_for_metrics",
        {
            "predictions.argmax(-1)": "predictions",
            "=accuracy": "=accuracy, preprocess_logits_for_metrics=lambda x, _: x.argmax(-1)",
        },
    ),
    "hf_eval_steps": raised("repeated_work", "eval_steps", 4, 40),
    "hf_generate": raised("repeated_work", "use_cache", False, True),
    "hf_loader_workers": passed("loader_wait", "TrainingArguments(", "dataloader_num_workers", 16),
    "hf_padding": raised("wasted_work", "padding", '"max_length"', '"longest"'),
    "hf_save_steps": raised("costly_line", "save_steps", 1, 500),
    "hf_short_epochs": passed(
        "worker_restarts", "TrainingArguments(", "dataloader_persistent_workers", True
    ),
    "lightning_anomaly": raised("anomaly_mode", "detect_anomaly", True, False),
    "lightning_checkpoints": raised("costly_line", "every_n_train_steps", 1, 100),
    "lightning_outputs": Fault(
        "retained_graph",
        "self.outputs.append",
        "summary",
        {
            '{"loss": loss, "logits": logits, "labels": labels}': "(logits.argmax(1) == labels).float().mean()",  # noqa: E501
            '[(out["logits"].argmax(1) == out["labels"]).float().mean() for out in self.outputs]': "self.outputs",  # noqa: E501
        },
    ),
    "lightning_validation": raised("repeated_work", "val_check_interval", 5, 150),
    "peft_modules_to_save": Fault(
        "dense_gradient",
        "LoraConfig(",
        "modules_to_save",
        {', modules_to_save=["embed_tokens", "lm_head"]': ""},
    ),
    "pyg_cached": Fault(
        "repeated_work",
        "GCNConv(32",
        "cached=True",
        {"(32, 8)": "(32, 8, cached=True)", "(8, 4)": "(8, 4, cached=True)"},
    ),
    "sb3_checkpoints": raised("costly_line", "save_freq", 2, 1000),
    "sb3_eval_freq": raised("repeated_work", "eval_freq", 50, 1000),
    "torchmetrics_auroc": Fault(
        "growing_container", "AUROC(", "thresholds", {'"binary"': '"binary", thresholds=200'}
    ),
}


def written(folder, name, twin):
    """The name of the script, in a copy of its folder."""
    shutil.copytree(SCRIPTS, folder, dirs_exist_ok=True)
    text = (SCRIPTS / f"{name}.py").read_text()
    for old, new in FAULTS[name].edits.items() if twin == "fixed" else ():
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    (folder / f"{name}_{twin}.py").write_text(text)
    return f"{name}_{twin}.py"


def diagnosed(folder, name, twin):
    return diagnose(folder, "--out", "out", written(folder, name, twin))[1]


def compared(name):
    """By measure, before and after."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        scripts = [written(folder, name, twin) for twin in ("faulty", "fixed")]
        pitfalls("compare", *scripts, "--minutes", 5, "--out", "out", cwd=folder)
        rows = read_csv(folder / "out" / "changes.csv")
    return {
        x["measure"]: [float(x["before"]), float(x["after"])]
        for x in rows
        if x["measure"] in MEASURES and x["before"]
    }


if __name__ == "__main__":
    for name in sys.argv[1:] or FAULTS:
        saved = json.loads(SAVED.read_text()) if SAVED.exists() else {}
        SAVED.write_text(json.dumps(saved | {name: compared(name)}, indent=1) + "\n")
