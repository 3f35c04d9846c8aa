"""Notebooks: on a real kernel, and as a file that `diagnose` runs."""

import json
import re

import nbformat
import pytest
from helpers import diagnose
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from pitfalls.cli import main

SET_UP = """import torch; torch.set_num_threads(1)
model, kept = torch.nn.Linear(256, 256), []
later = torch.randn(2**23)
kept"""
LOOP = """for step in range(16):
    output = model(torch.ones(256, 256))
    output.mean().backward()
    kept.append(output)"""


def indented(code):
    return "\n".join(f"    {line}" for line in code.split("\n"))


def shown(cell, kind):
    return "".join(output.get("data", {}).get(kind, "") for output in cell.outputs)


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    sources = [
        SET_UP,
        f"import pitfalls\nwith pitfalls.watch() as watched:\n{indented(LOOP)}\nwatched",
        "print([(x.kind, x.cell, x.line, x.holder) for x in watched.findings])",
        "%load_ext pitfalls",
        f"%%pitfalls\n\n{LOOP}\nlen(kept)",
        f"%%pitfalls\n{LOOP}  # pitfalls: ignore[retained_graph]",
        "%%pitfalls\nkept.clear()\n1 / 0",
        "%%pitfalls --steps 3\npass",
        "import sys\nprint(step, torch.nn.Module.__call__.__code__.co_name, sys.gettrace())",
    ]
    notebook = new_notebook(cells=list(map(new_code_cell, sources)))
    folder = tmp_path_factory.mktemp("kernel")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):  # so that it is this Python's kernel
            patch.setenv(name, str(folder))
        NotebookClient(notebook, allow_errors=True).execute(cwd=str(folder))
    return notebook.cells


def test_on_a_real_kernel(cells):
    _, block, printed, _, magic, silenced, failing, refused, afterwards = cells
    assert "Diagnosis of In[2]" in shown(block, "text/html") and "<img" in shown(block, "text/html")
    assert printed.outputs[0].text == "[('retained_graph', 2, 6, 'kept[*]')]\n"

    assert "In[5]:6: kept.append(output)" in shown(magic, "text/plain")
    assert re.search(r'class="marked"><i>6</i> +kept.append', shown(magic, "text/html"))
    assert magic.outputs[-1].data["text/plain"] == "32"
    assert "no findings in 16 steps, and 1 silenced" in shown(silenced, "text/plain")

    assert "The script failed" in shown(failing, "text/plain")
    assert [x.ename for x in failing.outputs if x.output_type == "error"] == ["ZeroDivisionError"]
    assert "takes no arguments" in json.dumps(refused.outputs)
    assert afterwards.outputs[0].text == "15 _wrapped_call_impl None\n"


def write(path, *cells, **metadata):
    made = [new_code_cell(x) if isinstance(x, str) else x for x in cells]
    nbformat.write(new_notebook(cells=made, metadata=metadata), path)
    return path


def test_diagnose_runs_a_notebook_and_names_cell_and_line(tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/beside.py").write_text("WORD = 'imported'")
    path = write(
        tmp_path / "inner/train.IPYNB",
        new_markdown_cell("# Title"),
        "%matplotlib inline\n!echo shell\nimport beside\nprint(beside.WORD)",
        new_code_cell("1 / 0", metadata={"tags": ["raises-exception"]}),
        new_code_cell("print('skipped')", metadata={"tags": ["skip-execution"]}),
        SET_UP,
        f"%%time\n\n{LOOP}",
        f"%%capture\nprint('captured')\nmore = []\n{LOOP.replace('kept', 'more')}",
        "print(len(later))\nraise ValueError('the end')",
        "print('not reached')",
    )
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\\n", b"\\r\\n"))
    before = path.read_bytes()
    done, report = diagnose(tmp_path, "--out", "out", "inner/train.IPYNB")
    assert [word for word in done.stdout.split() if word.isalnum()] == [
        "shell",
        "imported",
        "8388608",
    ]
    assert done.returncode == 3 and "the end" in done.stderr and "cell 8 failed" in done.stderr
    found = {(x["file"], x["cell"], x["line"], x["code"]) for x in report["findings"]}
    assert found == {
        ("inner/train.IPYNB", 6, 6, "kept.append(output)"),
        ("inner/train.IPYNB", 7, 7, "more.append(output)"),
    }
    assert "inner/train.IPYNB:cell 6:6: kept.append(output)" in done.stderr
    assert "output.mean().backward()" in (tmp_path / "out/report.html").read_text()
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "cannot read"),
        ("print(1)", "cannot read"),
        ('{"worksheets": [], "nbformat": 3}', "no notebook of format 4"),
        ('{"cells": [{"cell_type": "code", "source": 1}]}', "cells.0.source"),
        ('{"cells": [], "metadata": {"kernelspec": {"language": "R"}}}', "in R, not in Python"),
        ('{"cells": [{"cell_type": "code", "source": "1 # pitfalls: ignore[x]"}]}', "cell 1:1"),
    ],
)
def test_a_bad_notebook_is_refused(content, words, tmp_path, capsys):
    (tmp_path / "a.ipynb").write_text(content)
    assert main(["diagnose", str(tmp_path / "a.ipynb")]) == 2
    assert words in capsys.readouterr().err
