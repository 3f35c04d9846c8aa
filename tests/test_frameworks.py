"""The frameworks' tables, with a stand-in library. `make test-frameworks` uses the real ones."""

import ast
import importlib
import re
from functools import cache
from pathlib import Path

import pytest
from frameworks import FAULTS, diagnosed
from helpers import script

from pitfalls.capture.compat.library_table import ANY, LIBRARIES
from pitfalls.capture.source_files import syntax_of
from pitfalls.diagnose.engine.discovery import all_checks, kind_names
from pitfalls.diagnose.render.text import as_text
from pitfalls.diagnose.render.wording import fix_of
from pitfalls.frameworks import ADVICE, SETTINGS

LIBRARY = """import io, torch
class TrainingArguments:
    def __init__(self, save_steps=1, hub_token=None):
        self.save_steps, self.save_strategy, self.hub_token = save_steps, "steps", hub_token
class Trainer:
    def __init__(self, model, args):
        self.model, self.args, self.state = model, args, [torch.ones(2**18) for _ in range(32)]
    def train(self):
        optimizer = torch.optim.SGD(self.model.parameters())
        for step in range(1, 41):
            self.training_step()
            optimizer.step()
            if step % self.args.save_steps == 0:
                self._save_checkpoint()
    def training_step(self):
        self.model(torch.ones(4, 8)).sum().backward()
    def _save_checkpoint(self):
        torch.save(self.state, io.BytesIO())
"""
SCRIPT = """import sys, torch
sys.path.insert(0, {folder!r})
from transformers.trainer import Trainer, TrainingArguments
{arguments}
Trainer(torch.nn.Linear(8, 1), args).train()
"""


def install(tmp_path, package, module, text):
    """As `pip install --target` leaves it."""
    for name in (package, f"{package}-1.dist-info"):
        (tmp_path / "vendor" / name).mkdir(parents=True)
    script(tmp_path, text, f"vendor/{package}/{module}.py")
    script(tmp_path, "", f"vendor/{package}/__init__.py")
    script(tmp_path, f"{package}/{module}.py,,\n", f"vendor/{package}-1.dist-info/RECORD")


@pytest.fixture
def watch_trainer(watch, tmp_path):
    install(tmp_path, "transformers", "trainer", LIBRARY)

    def watched(arguments):
        text = SCRIPT.format(folder=str(tmp_path / "vendor"), arguments=arguments)
        return watch(tmp_path / script(tmp_path, text))

    return watched


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        ("args = TrainingArguments(\n    hub_token='secret',\n    save_steps=1,\n)", 6),
        ("args = TrainingArguments()", 4),
        ("TrainingArguments(save_steps=9)\nargs = TrainingArguments(save_steps=2 - 1)", 5),
        ("args = TrainingArguments(save_steps=9)\nargs.save_steps = 1", 5),
        ("class Own(TrainingArguments): ...\nargs = Own()", 5),
        ("make = TrainingArguments\nargs = make()  # so the call's own line has to do", 6),
    ],
)
def test_the_line_to_change_is_the_one_that_makes_the_setting(
    arguments, line, watch_trainer, tmp_path
):
    (finding,) = watch_trainer(arguments).findings
    assert (finding.location.line, fix_of(finding)) == (line, "Raise save_steps.")
    assert finding.setting.endswith("(save_steps=1)")
    recorded = "".join(x.read_text() for x in (tmp_path / "out").glob("processes/*.jsonl"))
    assert "hub_token" not in recorded


def test_a_librarys_call_is_split_by_function_and_its_files_are_not_the_users(watch_trainer):
    said = watch_trainer("args = TrainingArguments()")
    assert said.times.by_line[0].parts[0].name == "transformers.Trainer._save_checkpoint()"
    assert not any("vendor" in x.location.file for x in said.times.by_line)
    assert "  transformers.Trainer._save_checkpoint()" in as_text(said)


@pytest.mark.parametrize(("holder", "line"), [("metric.preds", 4), ("own", 9)])
def test_a_librarys_holder_gets_its_advice_though_no_sample_is_in_it(holder, line, watch, tmp_path):
    library = "class Metric:\n    def __init__(self): self.thresholds, self.preds = None, []"
    install(tmp_path, "torchmetrics", "metric", library)
    text = f"""import sys, torch
sys.path.insert(0, {str(tmp_path / "vendor")!r})
from torchmetrics.metric import Metric
metric, own, model = Metric(), [], torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters())
for _ in range(60):
    model(torch.ones(4, 8)).sum().backward()
    optimizer.step()
    {holder}.append(torch.ones(50_000))
"""
    (finding,) = watch(tmp_path / script(tmp_path, text)).findings
    assert (finding.location.line, "thresholds" in fix_of(finding)) == (line, line == 4)


def test_reading_the_source_repeats_no_warning(recwarn):

    tree = syntax_of([r'pattern = "\d\"\\"', "f(a=1)"])
    assert tree.body[1].lineno == 2 and not recwarn.list


def test_every_row_is_for_a_message_that_exists():
    messages = {f"{x.kind.name}.{name}" for x in all_checks() for name in x.names.values()}
    assert {name for row in ADVICE for name in row.messages} <= {*messages, *kind_names()}


@pytest.mark.frameworks
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_in_its_frameworks_words_and_its_advice_ends_it(name, tmp_path):
    (finding,), fault = diagnosed(tmp_path, name, "faulty")["findings"], FAULTS[name]
    assert finding["kind"] == fault.kind
    assert fault.code in finding["code"] and fault.word in finding["fix"]
    assert diagnosed(tmp_path, name, "fixed")["verdict"] == "no_findings"


PACKAGES = sorted({x.owner.partition(".")[0] for x in SETTINGS})


@cache
def sources(package):
    folder = Path(importlib.import_module(package).__file__).parent
    return {path: path.read_text(encoding="utf-8") for path in folder.rglob("*.py")}


def class_source(package, name):
    """With its ancestors' in the same package."""
    pattern = re.compile(rf"^class {name}\b", re.MULTILINE)
    found = [x for x in sources(package).values() if pattern.search(x)]
    assert found, f"{package} has no {name}"
    nodes = (x for text in found for x in ast.parse(text).body if getattr(x, "name", "") == name)
    return "\n".join(map(ast.unparse, nodes))


def has_word(word, packages):
    return any(word in text for package in packages for text in sources(package).values())


@pytest.mark.frameworks
@pytest.mark.parametrize(
    "setting", [x for x in SETTINGS if x.name], ids=lambda x: f"{x.owner}.{x.name}"
)
def test_a_setting_is_an_argument_or_an_attribute_in_its_library(setting):
    package, _, owner = setting.owner.partition(".")
    assert not owner or class_source(package, owner)
    texts = sources(package).values()
    assert (
        any(re.search(rf"\b{setting.name}\b(:|=|\")", x) for x in texts) or not setting.is_argument
    )
    for key in (setting.path or setting.name).split(".") if owner else ():
        assert any(
            re.search(rf"\.{key}(: [^=]+)? = |^    {key}: |\"{key}\"", x, re.MULTILINE)
            for x in texts
        )


@pytest.mark.frameworks
@pytest.mark.parametrize("under", sorted({x.under for x in ADVICE if x.under}))
def test_a_function_that_a_row_waits_for_exists(under):
    package, *names = under.split(".")
    if len(names) == 2:
        assert f"def {names[1]}" in class_source(package, names[0])
    else:
        assert has_word(f"def {names[0]}", [package])


@pytest.mark.frameworks
def test_every_name_in_the_advice_is_in_a_library():
    words = {
        x for row in ADVICE for x in re.findall(r"\b(?:\w+_\w+|[A-Z][a-z]+[A-Z]\w+)\b", row.fix)
    }
    assert len(words) > 50 and not {x for x in words if not has_word(x, PACKAGES)}


@pytest.mark.frameworks
def test_the_functions_that_save_and_evaluate_exist():
    every = {
        str(path): text
        for package in (*PACKAGES, "safetensors")
        for path, text in sources(package).items()
    }
    for part, functions in LIBRARIES.items():
        texts = [text for path, text in every.items() if part in path]
        for name in (
            x
            for x, (_, work) in functions.items()
            if work in ("save", "evaluate", "normalize_graph")
        ):
            is_there = any(name == ANY or f"def {name.rpartition('.')[2]}(" in x for x in texts)
            assert is_there or part.startswith("/torch/"), (part, name)
