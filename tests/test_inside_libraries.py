"""Holders, lines and parts that lie beyond the script's own variables and calls."""

import ast
import sys

import pytest
import torch
from helpers import script
from hypothesis import given
from hypothesis import strategies as st
from replays import ADVICE

from pitfalls.capture.collectors.holders.reductions import is_only_reduced
from pitfalls.capture.heap.models import names_in
from pitfalls.diagnose.engine.parts import parts_of
from pitfalls.diagnose.model import Part
from pitfalls.store.diagnosis_folder import DiagnosisFolder
from pitfalls.store.records.operators import StepWork

LOOP = """import sys, threading, torch
sys.path.insert(0, {folder!r})
import tracking
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters())
{set_up}
for step in range(80):
    model(torch.ones(4, 8)).sum().backward()
    optimizer.step()
    {each_step}
"""
TRACKING = """import functools, threading
history = []
def log(x): history.append(x)
@functools.cache
def table(n): return bytes(400_000 + n)
def remembering():
    seen = []
    return lambda x: seen.append(x)
class Writer(threading.Thread):
    def __init__(self):
        super().__init__(daemon=True)
        self.pending = []
    def run(self): threading.Event().wait()
def send(x): threading.enumerate()[-1].pending.append(x)
class Runner:
    def __init__(self, own): self._connector = [own]
    def call(self): self._connector[0].note()
"""
OWN = "class Own:\n    def note(self): self.outputs.append(torch.ones(100_000))\n"
OWN += "runner = tracking.Runner(Own()); runner._connector[0].outputs = []"
HOLDERS = {
    "tracking.history[*]": ("", "tracking.log(torch.ones(100_000))", 10),
    "tracking.table.<cache>[*]": ("", "tracking.table(step)", 10),
    "keep.<closure>.seen[*]": ("keep = tracking.remembering()", "keep(torch.ones(100_000))", 10),
    "<threads>[*].pending[*]": (
        "tracking.Writer().start()",
        "tracking.send(torch.ones(100_000))",
        None,
    ),
    "self.outputs[*]": (OWN, "runner.call()", 7),
}


@pytest.fixture
def watch_loop(watch, tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    script(folder, TRACKING, "tracking.py")

    def watched(set_up, each_step):
        text = LOOP.format(folder=str(folder), set_up=set_up, each_step=each_step)
        return watch(tmp_path / script(tmp_path, text))

    return watched


@pytest.mark.skipif(sys.platform != "linux", reason="needs glibc's heap")
@pytest.mark.parametrize("holder", HOLDERS)
def test_a_holder_is_followed_into_a_library(holder, watch_loop):
    set_up, each_step, line = HOLDERS[holder]
    (finding,) = watch_loop(set_up, each_step).findings
    assert (finding.holder, finding.location and finding.location.line) == (holder, line)


@pytest.mark.skipif(sys.platform != "linux", reason="needs glibc's heap")
def test_the_peak_gives_what_piled_up_to_the_line_that_made_it(watch_loop):
    each_step = "frames = torch.empty(500_000)\n    kept.append(frames)\n    sum(range(200_000))"
    memory = watch_loop("kept = []", each_step).memory
    assert memory.by_line[0].location.line == 10
    assert memory.by_line[0].size_bytes > 0.9 * memory.peak.size_bytes


EVALUATION = """import ctypes, torch
model = torch.nn.Linear(8, 4000).requires_grad_(False)
def predict():
    return model(torch.randn(64, 8))
def leak(times):
    for _ in range(times):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(predict()))
results = {}"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs glibc's heap")
@pytest.mark.parametrize(
    ("results", "is_leak"),
    [
        ("[predict() for _ in range(60)]", False),
        ("{n: predict() for n in range(60)}", False),
        ("[leak(times) for times in (30, 30)]", True),
    ],
)
def test_what_a_comprehension_collects_is_no_leak(results, is_leak, watch, tmp_path):
    diagnosis = watch(tmp_path / script(tmp_path, EVALUATION.format(results)))
    assert [x.kind.name for x in diagnosis.findings] == ["unexplained_growth"] * is_leak


@pytest.mark.skipif(sys.platform != "linux", reason="needs glibc's heap")
def test_the_log_of_one_lines_many_operators_is_not_the_scripts_peak(watch):
    """Its 60,000 tensors take 30 MiB, and their log three times that."""
    diagnosis = watch(ADVICE, "builtin_sum_of_a_long_tensor", "faulty")
    assert diagnosis.memory.peak.size_bytes < 60 * 2**20


GENERATED = """import importlib.util, tempfile
with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
    file.write("kept = []\\ndef run(x, into): into.append(x)"); file.flush()
    spec = importlib.util.spec_from_file_location("generated", file.name)
    spec.loader.exec_module(generated := importlib.util.module_from_spec(spec))
kept = []"""


def test_a_generated_file_is_not_the_users(watch_loop):
    (finding,) = watch_loop(GENERATED, "generated.run(torch.ones(100_000), kept)").findings
    assert finding.location.code.startswith("generated.run(")


POOL = """import torch
from concurrent.futures import ThreadPoolExecutor
model = torch.nn.Linear(256, 1024).requires_grad_(False)
with ThreadPoolExecutor({threads}) as pool:
    list(pool.map(lambda n: model(torch.randn(64, 256)).sum(), range(300)))
"""


@pytest.mark.parametrize("threads", [1, 4])
def test_a_pool_of_threads_counts_all_its_requests(threads, watch, tmp_path):
    steps = watch(tmp_path / script(tmp_path, POOL.format(threads=threads))).steps
    assert 300 - threads < steps <= 300  # a call can be lost as the watch moves to another thread


def test_an_operators_size_goes_by_its_type(watch, tmp_path):
    each_step = "model(torch.ones(4000, 8).bfloat16()).double()"
    each_step += ".expand(-1, 900).exp().sum().backward()"
    text = LOOP.format(folder="", set_up="model.bfloat16()", each_step="optimizer.step()")
    text = text.replace("import tracking", "").replace(
        "model(torch.ones(4, 8)).sum().backward()", each_step
    )
    watch(tmp_path / script(tmp_path, text.replace("80", "8")))
    work = DiagnosisFolder(tmp_path / "out").load()[1][0].of(StepWork)[0]
    assert (work.size_bytes(4000 * 8), work.size_bytes(4000 * 900)) == (
        2 * 4000 * 8,
        8 * 4000 * 900,
    )


def test_numbered_modules_of_one_class_share_a_name():
    layer = torch.nn.TransformerEncoderLayer(8, 2, batch_first=True)
    head = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Linear(8, 1))
    model = torch.nn.ModuleDict({"encoder": torch.nn.TransformerEncoder(layer, 2), "head": head})
    names = names_in(model)
    assert names[id(model.encoder.layers[1].self_attn)][-2:] == (
        "encoder.layers.*",
        "encoder.layers.*.self_attn",
    )
    assert names[id(head[1])] == ("ModuleDict", "head", "head.1")


def test_a_function_that_only_passes_work_on_gives_way_unless_it_is_a_task():
    amounts = [(["fit()", "save()", "write()"], 6), (["fit()", "step()", "net", "kernel()"], 4)]
    assert parts_of(amounts) == (Part("write()", 6), Part("net", 4, (Part("kernel()", 4),)))
    assert parts_of(amounts, {"save()"})[0] == Part("save()", 6, (Part("write()", 6),))


@given(st.lists(st.tuples(st.lists(st.sampled_from(["a()", "b()", "c"])), st.integers(0, 99))))
def test_parts_never_add_up_to_more_than_their_whole(amounts):
    def fits(parts, whole):
        return sum(x.amount for x in parts) <= whole and all(fits(x.parts, x.amount) for x in parts)

    assert fits(parts_of(amounts), sum(x for _, x in amounts))


@pytest.mark.parametrize(
    ("afterwards", "expected"),
    [
        ("print(torch.cat(kept).softmax(1).argmax(1), len(kept))", True),
        ("hits = [(x['logits'].argmax(1) == 0) for x in kept]; kept.clear()", True),
        ("def score(a, b): return (b - a).abs().mean()\nscore(0, np.concatenate(kept))", True),
        ("def joined(): return torch.cat(kept)\nall_ = joined(); F.cross_entropy(all_, y)", True),
        ("", False),
        ("torch.save(torch.cat(kept), 'file')", False),
        ("every = torch.cat(kept); print(every.mean()); np.save('file', every.numpy())", False),
        ("every = torch.cat(kept); (every @ every.T).argmax(1)", False),
        ("torch.cat(kept).median()", False),
        ("def results(): return kept, kept[0].sum()", False),
        ("print(sum(kept)); report(predictions=kept)", False),
    ],
)
def test_a_list_is_only_reduced_if_no_use_needs_all_of_it(afterwards, expected):
    tree = ast.parse(f"kept = []\nkept.append(model(x))\n{afterwards}")
    assert is_only_reduced(tree, "kept", 2) is expected
