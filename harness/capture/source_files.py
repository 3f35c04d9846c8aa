"""The text and the name of the user's source: a file, or a cell that only `linecache` has."""

import ast
import linecache
import os
import re
import sys
from importlib.util import decode_source
from typing import Any

from pitfalls.capture.errors import tolerating
from pitfalls.store.records.location import file_and_cell


def lines_of(file: str) -> list[str]:
    """A file is read past `linecache`, whose copy the script's own tracebacks would then show."""
    with tolerating(OSError, SyntaxError, ValueError), open(file, "rb") as source:
        return decode_source(source.read()).split("\n")
    entry: Any = linecache.cache.get(file, ())
    return [line.rstrip("\n") for line in entry[2]] if len(entry) > 2 else []


def syntax_of(lines: list[str]) -> ast.Module | None:
    """Escapes are blanked, since Python would warn of a bad one a second time."""
    text = re.sub(r"\\(.)", lambda x: x[0] if x[1] in "\\'\"" else "__", "\n".join(lines))
    with tolerating(SyntaxError, ValueError):
        return ast.parse(text)
    return None


def name_of(node: ast.AST) -> str:
    """A variable's, or the last of some attributes. Empty for anything else."""
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def _cell_label(file: str) -> str | None:
    """`In[3]`, as in IPython's tracebacks. A kernel's own name for it is a temporary path."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    name_of = getattr(getattr(shell, "compile", None), "format_code_name", None)
    found = name_of and not file_and_cell(file)[1] and name_of(file)
    return str(found[1]).replace(" ", "") if found else None


def shown_name(file: str, start_folder: str) -> str:
    return _cell_label(file) or os.path.normpath(file).removeprefix(os.path.join(start_folder, ""))


def file_shown_as(name: str, start_folder: str) -> str:
    cells = (file for file in reversed(list(linecache.cache)) if _cell_label(file) == name)
    path = name if name.startswith("<") else os.path.join(start_folder, name)
    return next(cells, path) if file_and_cell(name)[1] else path
