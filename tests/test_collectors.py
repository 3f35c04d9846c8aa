"""Each collector on a live script. Replays cannot test these, and no test here rests on a speed."""

import ast
import importlib
import pkgutil
import re
import sys

import pytest
from helpers import ROOT
from replays import SCRIPTS

from pitfalls.capture import collectors
from pitfalls.capture.compat.autograd import can_read_saved_tensors
from pitfalls.capture.events import Collector
from pitfalls.store.diagnosis_folder import DiagnosisFolder
from pitfalls.store.records.autograd import (
    BusiestLine,
    GraphShape,
    RepeatedBackward,
    Subnormals,
    UnusedGradients,
    UnusedGraph,
)
from pitfalls.store.records.compiler import CompileBypassed, GraphBreak
from pitfalls.store.records.data import CopiedPages, FirstBatch, Loader, ModelInput, Replicated
from pitfalls.store.records.heap import Cycle, DeadVariable, Hooks, OpenFigures, Stored, WideData
from pitfalls.store.records.memory import Allocated, PassMemory
from pitfalls.store.records.operators import Sample, StepValues, StepWork
from pitfalls.store.records.time import Collections, TimeSamples

SLOW, HIGH = (SCRIPTS / "costs" / f"{name}.py" for name in ("slow_steps", "high_peaks"))
CASE = ROOT / "tests" / "plain_run.py"


def planted(path, function):
    return path, function, "faulty"


def on(code, location):
    return location is not None and code in location.code


# By collector: a script with its arguments, a type of record, and what one of those must say.
EVIDENCE = [
    (
        "allocations",
        (SCRIPTS / "unexplained.py",),
        Allocated,
        lambda x: on("bytearray", x.bytes_per_step[0][0]) and 2e6 <= x.bytes_per_step[0][1] < 2.1e6,
    ),
    (
        "time_profile",
        planted(SLOW, "checkpoint_in_every_step"),
        TimeSamples,
        lambda x: any(y.activity == "save" and on("torch.save", y.stack[0]) for y in x.spent),
    ),
    (
        "peak_memory",
        planted(HIGH, "graph_retained_for_nothing"),
        PassMemory,
        lambda x: on("retain_graph", x.retained_at) and x.activation_bytes > 2**24,
    ),
    (
        "peak_memory",
        (CASE, "zero_grad_after_forward", "buggy", 4),
        PassMemory,
        lambda x: x.dropped_gradient_bytes == x.gradient_bytes > 0,
    ),
    (
        "backwards",
        (CASE, "sequential_state", "buggy", 3),
        BusiestLine,
        lambda x: on("following[node] +=", x.place),
    ),
    (
        "gradient_values",
        (CASE, "attention_subnormals", "buggy", 24),
        Subnormals,
        lambda x: x.share > 0.05 and on("softmax", x.place),
    ),
    (
        "gc_calls",
        (CASE, "gc_every_step", "buggy", 4),
        Collections,
        lambda x: x.calls >= 3 and on("gc.collect", x.place),
    ),
    ("figures", (CASE, "figures_left_open", "buggy", 12), OpenFigures, lambda x: x.count >= 2),
    (
        "holders",
        (CASE, "convlstm_state_list", "buggy", 8),
        Stored,
        lambda x: on("states.extend", x.place),
    ),
    (
        "idle_memory",
        (CASE, "checkpoint_kept", "buggy", 4),
        DeadVariable,
        lambda x: on("torch.load", x.place),
    ),
    (
        "idle_memory",
        planted(HIGH, "windows_stored_as_copies"),
        WideData,
        lambda x: x.what == "windows" and on("np.array", x.place),
    ),
    (
        "hooks",
        (CASE, "hook_per_step", "buggy", 8),
        Hooks,
        lambda x: x.count >= 7 and x.holder == "model[1]._forward_hooks",
    ),
    ("cycles", (CASE, "reference_cycle", "buggy", 40), Cycle, lambda x: on("self.get =", x.place)),
    (
        "loaders",
        (CASE, "loader_iter_per_step", "buggy", 6),
        Loader,
        lambda x: x.starts >= 5 and on("DataLoader(", x.made_at),
    ),
    ("loaders", (CASE, "iterable_duplicated", "buggy", 8), FirstBatch, lambda x: x.worker == 1),
    (
        "loaders",
        (CASE, "worker_copy_on_read", "buggy", 20),
        CopiedPages,
        lambda x: x.size_bytes > 2**20 and on("self.rows[index]", x.place),
    ),
    (
        "replicas",
        (SCRIPTS / "costs" / "replicated.py",),
        Replicated,
        lambda x: (x.reducing_passes, x.constant_buffer_bytes) == (2, 4000),
    ),
    (
        "compiler",
        (CASE, "compile_graph_break", "buggy", 4),
        GraphBreak,
        lambda x: on("if largest", x.place),
    ),
    (
        "compiler",
        (CASE, "compile_bypassed", "buggy", 6),
        CompileBypassed,
        lambda x: on("model.predict", x.place),
    ),
    (
        "model_inputs",
        (CASE, "pad_to_max_length", "buggy", 4),
        ModelInput,
        lambda x: x.padding_share > 0.5,
    ),
    ("model_inputs", (CASE, "no_kv_cache", "buggy", 8), ModelInput, lambda x: x.extends_last),
    (
        "model_inputs",
        planted(SLOW, "frozen_encoder_run_again"),
        ModelInput,
        lambda x: x.repeats_last and on("encoder(prompts)", x.stack[0]),
    ),
    (
        "model_inputs",
        planted(SLOW, "model_called_on_each_row"),
        ModelInput,
        lambda x: x.is_next_row,
    ),
    (
        "model_inputs",
        (CASE, "float64_from_numpy", "buggy", 4),
        WideData,
        lambda x: x.what == "weights" and on("model.double()", x.place),
    ),
    (
        "unused_graphs",
        planted(HIGH, "teacher_with_gradients"),
        UnusedGraph,
        lambda x: on("teacher(inputs)", x.stack[0]),
    ),
    (
        "graph_shapes",
        planted(HIGH, "losses_summed_before_backward"),
        GraphShape,
        lambda x: x.terms == 8 and on("loss = model", x.terms_place),
    ),
    *(
        (
            "graph_shapes",
            (CASE, case, "buggy", 6),
            GraphShape,
            lambda x, what=what: what in [y.what for y in x.sparse_uses],
        )
        for case, what in (
            ("one_hot_input", "one_hot"),
            ("unused_logits", "ignored_targets"),
            ("dense_embedding_grad", "embedding"),
        )
        if can_read_saved_tensors()
    ),
    (
        "gradient_uses",
        planted(SLOW, "generator_not_detached"),
        UnusedGradients,
        lambda x: x.is_discarded and on("fake = generator", x.place),
    ),
    (
        "gradient_uses",
        (CASE, "backbone_not_frozen", "buggy", 6),
        UnusedGradients,
        lambda x: not x.is_discarded and on("model(inputs", x.place),
    ),
    (
        "repeated_backwards",
        planted(SLOW, "backward_for_each_head"),
        RepeatedBackward,
        lambda x: x.passes == 6,
    ),
    (
        "line_results",
        planted(SLOW, "table_built_in_every_step"),
        StepValues,
        lambda x: any(y.results == "same" and on("positions()", y.place) for y in x.lines),
    ),
    (
        "line_results",
        planted(SLOW, "list_searched_for_each_sample"),
        StepValues,
        lambda x: any(
            z.is_searched and z.is_lasting and z.name == "seen" for y in x.lines for z in y.operands
        ),
    ),
    (
        "line_results",
        planted(SLOW, "archive_read_for_each_sample"),
        StepValues,
        lambda x: x.batch_bytes == 1024 and x.read_bytes > 2**24,
    ),
    (
        "operations",
        planted(HIGH, "distances_by_broadcast"),
        StepWork,
        lambda x: any(
            z.shapes == [[320, 1, 64], [512, 64]] and on("- codes", y.place)
            for y in x.lines
            for z in y.operators
        ),
    ),
    (
        "operations",
        (CASE, "mask_repeat", "buggy", 6),
        StepWork,
        lambda x: any(z.copy and on("mask.repeat", y.place) for y in x.lines for z in y.operators),
    ),
    (
        "operations",
        (CASE, "cat_in_loop", "buggy", 12),
        Sample,
        lambda x: any(y.kind == "join" and y.size_bytes for y in x.operations),
    ),
]


@pytest.mark.skipif(sys.platform != "linux", reason="needs glibc's heap and /proc")
@pytest.mark.parametrize(
    ("run", "kind", "is_expected"),
    [pytest.param(*row, id=f"{name}-{row[0][1:2]}") for name, *row in EVIDENCE],
)
def test_a_collector_records_its_evidence(run, kind, is_expected, watch, tmp_path):
    watch(*run)
    _, recordings = DiagnosisFolder(tmp_path / "out").load()
    records = [x for recording in recordings for x in recording.of(kind)]
    assert any(map(is_expected, records)), records


def test_every_collector_has_a_live_test():
    names = {x.name for x in pkgutil.iter_modules(collectors.__path__)}
    assert names - {row[0] for row in EVIDENCE} == {"weights", "frameworks"}  # tested elsewhere


def test_a_collector_has_no_public_method_that_no_event_would_call():
    importlib.import_module("pitfalls.capture.context")
    own = [x for x in Collector.__subclasses__() if x.__module__.startswith(collectors.__name__)]
    methods = {name for x in own for name, value in vars(x).items() if callable(value)}
    assert own and {name for name in methods if name[0] != "_"} <= vars(Collector).keys()


def test_only_compat_uses_private_names():
    documented = {"_exit", "_getframe", "_current_frames", "_replace", "_fields"}
    capture, found = ROOT / "harness" / "capture", []
    for path in (x for x in capture.rglob("*.py") if "compat" not in x.relative_to(capture).parts):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        own = {getattr(x, "name", None) or getattr(x, "id", None) for x in nodes}
        own |= {
            x.attr
            for x in nodes
            if isinstance(getattr(x, "ctx", None), ast.Store) and hasattr(x, "attr")
        }
        for node in nodes:
            is_foreign = isinstance(node, ast.Attribute) and getattr(node.value, "id", "") != "self"
            name = node.attr if is_foreign else node.value if isinstance(node, ast.Constant) else ""
            if (
                isinstance(name, str)
                and re.fullmatch(r"_[a-z]\w+|_C", name)
                and name not in own | documented
            ):
                found.append((path.name, name))
    assert found == []
