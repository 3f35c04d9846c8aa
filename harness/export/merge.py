"""Joins modules that import each other into one text, with only the parts that are used."""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pitfalls.catalogue.source import parse_module, sibling_path
from pitfalls.errors import UsageError

PLAIN_RUN = Path(__file__).with_name("plain_run.py")
_Import = ast.Import | ast.ImportFrom


@dataclass(frozen=True)
class _Binding:
    """One name that an import statement brings."""

    module: str
    member: str | None
    alias: str | None

    @property
    def name(self) -> str:
        return self.alias or self.member or self.module.partition(".")[0]

    @property
    def meaning(self) -> str:
        """The same for `import torch.nn as nn` and `from torch import nn`."""
        if self.member:
            return f"{self.module}.{self.member}"
        return self.module if self.alias else self.name


def _bindings(node: _Import) -> Iterator[_Binding]:
    for alias in node.names:
        if isinstance(node, ast.Import):
            yield _Binding(alias.name, None, alias.asname)
        else:
            yield _Binding(node.module or "", alias.name, alias.asname)


def _local_path(importer: Path, module: str) -> Path | None:
    if module in ("pitfalls.api", "pitfalls.export.plain_run"):
        return PLAIN_RUN
    return sibling_path(importer, module)


def _names_in(node: ast.AST, context: type[ast.expr_context] = ast.Load) -> set[str]:
    return {x.id for x in ast.walk(node) if isinstance(x, ast.Name) and isinstance(x.ctx, context)}


def _used_by(node: ast.stmt) -> set[str]:
    """A function's parameter may share its name with something that is not wanted."""
    if not isinstance(node, ast.FunctionDef):
        return _names_in(node)
    parameters = {x.arg for x in (*node.args.args, *node.args.kwonlyargs)}
    outside = (node.args, *node.decorator_list, *filter(None, [node.returns]))
    return (_names_in(node) - parameters).union(*map(_names_in, outside))


def _defined_by(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    return _names_in(node, ast.Store) if isinstance(node, ast.Assign | ast.AnnAssign) else set()


def _has_effect(node: ast.stmt) -> bool:
    """Whether it must stay even if no name of it is used."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return bool(node.decorator_list) and isinstance(node, ast.FunctionDef)
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.Expr):
        is_plain = _defined_by(node) or isinstance(node, ast.Expr)
        return not is_plain or any(isinstance(x, ast.Call) for x in ast.walk(node))
    is_main_guard = isinstance(node, ast.If) and "__name__" in _names_in(node.test)
    return not is_main_guard and not isinstance(node, _Import)


@dataclass
class Merged:
    texts: dict[Path, str] = field(default_factory=dict)
    """What is kept of each module, those that are imported first."""
    _imports: set[_Binding] = field(default_factory=set)
    _meanings: dict[str, tuple[str, Path]] = field(default_factory=dict)

    def claim(self, name: str, meaning: str, path: Path) -> None:
        known, other = self._meanings.setdefault(name, (meaning, path))
        if known != meaning:
            ours = other.parent == PLAIN_RUN.parent or path.parent == PLAIN_RUN.parent
            theirs = other if path.parent == PLAIN_RUN.parent else path
            where = "the script's measuring code" if ours else other.name
            raise UsageError(f"{theirs}: '{name}' means something else in {where}. Rename it.")

    def add_import(self, binding: _Binding, path: Path) -> None:
        if binding.member != "*":
            self.claim(binding.name, binding.meaning, path)
        self._imports.add(binding)

    @property
    def import_lines(self) -> str:
        whole: set[tuple[str, str]] = set()
        members: dict[str, set[str]] = defaultdict(set)
        for one in self._imports:
            suffix = f" as {one.alias}" if one.alias else ""
            if one.member == "*":
                whole.add((one.module, f"from {one.module} import *"))
            elif one.member:
                members[one.module].add(one.member + suffix)
            else:
                whole.add((one.module, f"import {one.module}{suffix}"))
        parts = [(x, f"from {x} import {', '.join(sorted(members[x]))}") for x in sorted(members)]
        groups: list[list[str]] = [[], [], []]
        for module, line in (*sorted(whole), *parts):
            is_standard = module.partition(".")[0] in sys.stdlib_module_names
            groups[0 if module == "__future__" else 1 if is_standard else 2].append(line)
        return "\n\n".join("\n".join(group) for group in groups if group)


def merge(wanted: dict[Path, set[str]]) -> Merged:
    """`wanted` has the names to keep, for each module at the top."""
    modules: dict[Path, tuple[str, ast.Module]] = {}
    for path in (PLAIN_RUN, *wanted):
        _load(path, modules, ())
    needed = defaultdict(set, {path: set(names) for path, names in wanted.items()})
    merged = Merged(dict.fromkeys(modules, ""))
    for path, (text, tree) in reversed(modules.items()):
        kept = _kept_statements(tree, needed[path])
        stand_ins = list(_follow_imports(path, tree, needed, merged))
        for node in kept:
            for name in _defined_by(node):
                merged.claim(name, str(path), path)
        merged.texts[path] = "".join([*stand_ins, _text_of(kept, text, tree)]).strip()
    return merged


def _load(
    path: Path, modules: dict[Path, tuple[str, ast.Module]], importers: tuple[Path, ...]
) -> None:
    if path in importers:
        raise UsageError(f"{path}: cannot export modules that import each other in a circle")
    if path in modules:
        return
    text, tree = parse_module(path)
    for node in (node for node in ast.walk(tree) if isinstance(node, _Import)):
        for one in _bindings(node):
            local = _local_path(path, one.module)
            is_ours = one.module.partition(".")[0] == "pitfalls"
            if (local and node not in tree.body) or (is_ours and not (local and one.member)):
                raise UsageError(
                    f"{path}, line {node.lineno}: cannot export this import. Write "
                    "`from pitfalls.api import ...` or `from HELPER import ...` at the top."
                )
            if local:
                _load(local, modules, (*importers, path))
    modules[path] = text, tree


def _kept_statements(tree: ast.Module, needed: set[str]) -> list[ast.stmt]:
    """Adds to `needed` every name that they use."""
    kept: list[ast.stmt] = []
    while more := [
        node
        for node in tree.body
        if node not in kept
        and (
            _has_effect(node) or _defined_by(node) & needed or ("*" in needed and _defined_by(node))
        )
    ]:
        kept += more
        needed.update(*map(_used_by, more))
    return sorted(kept, key=lambda node: node.lineno)


def _follow_imports(
    path: Path, tree: ast.Module, needed: dict[Path, set[str]], merged: Merged
) -> Iterator[str]:
    """Gives the lines that take the place of local imports."""
    used_anywhere = _names_in(tree)
    for one in (x for node in tree.body if isinstance(node, _Import) for x in _bindings(node)):
        # A name that nothing uses was imported for its effect.
        if one.name in used_anywhere and not {one.name, "*"} & needed[path]:
            continue
        local = _local_path(path, one.module)
        if local is None:
            merged.add_import(one, path)
            continue
        needed[local].add(one.member or "*")
        if one.member is None:
            merged.add_import(_Binding("sys", None, None), path)
            merged.claim(one.name, one.meaning, path)
            yield f"{one.name} = sys.modules[__name__]  # its code is above\n"
        elif one.alias:
            merged.claim(one.alias, one.meaning, path)
            yield f"{one.alias} = {one.member}\n"


def _text_of(kept: list[ast.stmt], text: str, tree: ast.Module) -> str:
    """Each statement comes with the comments and blank lines above it."""
    lines, pieces, start = text.split("\n"), [], 0
    for node in tree.body:
        end = node.end_lineno or node.lineno
        if node in kept:
            pieces += lines[start:end]
        start = end
    return "\n".join(pieces)
