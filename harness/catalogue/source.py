"""Reads a case's code without importing it: its hash, its variants and their diffs."""

import ast
import difflib
import hashlib
import tokenize
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from pitfalls.errors import UsageError

BUILT_IN_FOLDER = Path(str(files("pitfalls.cases")))
_Definition = ast.FunctionDef | ast.ClassDef


def parse_module(path: Path) -> tuple[str, ast.Module]:
    try:
        # As Python reads it: no BOM and no CR, so that a hash is the same on Windows.
        with tokenize.open(path) as file:
            text = file.read()
        return text, ast.parse(text)
    except SyntaxError as error:
        where = f"{path}, line {error.lineno}" if error.lineno else path
        raise UsageError(f"{where}: syntax error: {error.msg}") from None
    except (OSError, ValueError) as error:
        raise UsageError(f"{path}: cannot read it as UTF-8 Python: {error}") from None


def sibling_path(importer: Path, module: str) -> Path | None:
    # A copy of a built-in case still imports the built-in helpers.
    package, _, name = module.rpartition(".")
    is_built_in = package == "pitfalls.cases"
    path = BUILT_IN_FOLDER / f"{name}.py" if is_built_in else importer.parent / f"{module}.py"
    return path if path.is_file() else None


def _imported_siblings(path: Path, tree: ast.Module) -> Iterator[Path]:
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            modules = [node.module or ""]
        elif isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        else:
            continue
        yield from filter(None, (sibling_path(path, module) for module in modules))


def _yields(node: ast.AST) -> bool:
    return any(
        isinstance(child, ast.Yield | ast.YieldFrom)
        or (not isinstance(child, ast.FunctionDef | ast.Lambda) and _yields(child))
        for child in ast.iter_child_nodes(node)
    )


class CaseCode:
    """A case's module, with the modules beside it that it imports."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._files: dict[Path, tuple[str, ast.Module]] = {}
        pending = [path]
        while pending:
            file = pending.pop()
            if file not in self._files:
                self._files[file] = parse_module(file)
                pending.extend(_imported_siblings(file, self._files[file][1]))
        text, tree = self._files[path]
        self._lines = text.split("\n")
        self._definitions = {node.name: node for node in tree.body if isinstance(node, _Definition)}

    @property
    def sha256(self) -> str:
        texts = (self._files[file][0] for file in sorted(self._files, key=lambda file: file.name))
        return hashlib.sha256("\0".join(texts).encode()).hexdigest()

    def check_variant(self, name: str) -> None:
        definition = self._definitions.get(name)
        if not isinstance(definition, ast.FunctionDef):
            raise UsageError(
                f"{self.path}: no function '{name}', which the YAML lists as a variant"
            )
        if not _yields(definition):
            raise UsageError(
                f"{self.path}, line {definition.lineno}: the variant '{name}' never yields. "
                "End each step with `yield loss`."
            )

    def names_given_to(self, method: str) -> set[str]:
        """The literal first arguments of calls such as `run.phase("forward")`."""
        return {
            str(node.args[0].value)
            for _, tree in self._files.values()
            for node in ast.walk(tree)
            if isinstance(node, ast.Call)
            and isinstance(node.func, ast.Attribute)
            and node.func.attr == method
            and node.args
            and isinstance(node.args[0], ast.Constant)
        }

    def diff(self, variant: str) -> str:
        """`buggy` against a variant, with the helpers that only one of the two uses."""
        shared = self._reachable("buggy") & self._reachable(variant)
        before, after = (self._listing(name, shared) for name in ("buggy", variant))
        lines = list(difflib.unified_diff(before, after, lineterm="", n=len(before) + len(after)))
        return "\n".join(line.rstrip() for line in lines[3:])

    def _reachable(self, name: str) -> set[str]:
        found, pending = set(), [name]
        while pending:
            current = pending.pop()
            if current in self._definitions and current not in found:
                found.add(current)
                nodes = ast.walk(self._definitions[current])
                pending.extend(node.id for node in nodes if isinstance(node, ast.Name))
        return found

    def _listing(self, variant: str, shared: set[str]) -> list[str]:
        wanted = (self._reachable(variant) - shared) | {variant}
        lines: list[str] = []
        for name, node in self._definitions.items():
            if name in wanted:
                first_line = min(part.lineno for part in (node, *node.decorator_list))
                lines += [*self._lines[first_line - 1 : node.end_lineno], ""]
        return lines[:-1]
