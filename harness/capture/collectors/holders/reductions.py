"""Whether the source only reduces what a container collects.

The reading comes after the steps, where nothing is logged. So the values are followed through the
file instead, and any use that is not known here counts as a need for all of them.
"""

import ast

from pitfalls.capture.source_files import name_of

_REDUCING = frozenset(
    {"sum", "mean", "norm", "max", "min", "amax", "amin", "argmax", "argmin", "topk", "any", "all"}
    | {"count_nonzero", "logsumexp", "cross_entropy", "nll_loss", "mse_loss", "l1_loss"}
)
_PASSING_ON = frozenset(
    {"cat", "concat", "concatenate", "stack", "vstack", "array", "asarray", "from_numpy"}
    | {"view", "reshape", "flatten", "squeeze", "unsqueeze", "transpose", "permute", "contiguous"}
    | {"detach", "cpu", "numpy", "to", "float", "double", "astype", "list", "zip", "enumerate"}
    | {"softmax", "log_softmax", "sigmoid", "exp", "log", "abs", "square", "pow", "eq"}
)
_NOT_READING = frozenset({"append", "extend", "clear", "len", "shape", "size", "dtype", "device"})
_WRAPPING = (
    *(ast.Subscript, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Starred),
    *(ast.Tuple, ast.List, ast.ListComp, ast.GeneratorExp),
)


class _Flow:
    def __init__(self, tree: ast.Module) -> None:
        self.nodes, self.reductions = list(ast.walk(tree)), 0
        self._tree = tree
        self._parents = {x: node for node in self.nodes for x in ast.iter_child_nodes(node)}
        self._functions = {x.name: x for x in self.nodes if isinstance(x, ast.FunctionDef)}
        self._followed: set[tuple[ast.AST, type, str]] = set()

    def _function_around(self, node: ast.AST) -> ast.AST:
        while node is not self._tree and not isinstance(node, ast.FunctionDef):
            node = self._parents[node]
        return node

    def _ends_well_in(self, scope: ast.AST, sort: type, name: str) -> bool:
        if (scope, sort, name) in self._followed:
            return True
        self._followed.add((scope, sort, name))
        uses = (x for x in ast.walk(scope) if type(x) is sort and name_of(x) == name)
        return all(self._ends_well(x) for x in uses if type(vars(x)["ctx"]) is ast.Load)

    def name_ends_well(self, target: ast.AST, scope: ast.AST | None = None) -> bool:
        if isinstance(target, ast.Tuple):
            return all(self.name_ends_well(x, scope) for x in target.elts)
        if not (name := name_of(target)):
            return False
        scope = scope or self._function_around(target)
        own = (x for x in ast.walk(scope) if type(getattr(x, "ctx", None)) is ast.Store)
        is_local = isinstance(target, ast.Name) and name in map(name_of, own)
        return self._ends_well_in(scope if is_local else self._tree, type(target), name)

    def _through(self, name: str, result: ast.AST) -> bool:
        self.reductions += name in _REDUCING
        return self._ends_well(result) if name in _PASSING_ON else name in _REDUCING | _NOT_READING

    def _ends_well(self, value: ast.AST) -> bool:
        """In a reduction, or unread."""
        match use := self._parents[value]:
            case ast.Attribute():
                return self._through(use.attr, self._parents[use])
            case ast.Call() if value in use.args and (
                own := self._functions.get(name_of(use.func))
            ):
                names = [x.arg for x in own.args.args if x.arg != "self"][use.args.index(value) :]
                return bool(names) and self._ends_well_in(own, ast.Name, names[0])
            case ast.Call():
                return self._through(name_of(use.func), use)
            case ast.Assign():
                return all(map(self.name_ends_well, use.targets))
            case ast.For():
                return self.name_ends_well(use.target)
            case ast.comprehension():
                return self.name_ends_well(use.target, self._parents[use])
            case ast.Return() if isinstance(inside := self._function_around(use), ast.FunctionDef):
                calls = [x for x in self.nodes if isinstance(x, ast.Call)]
                calls = [x for x in calls if name_of(x.func) == inside.name]
                return bool(calls) and all(map(self._ends_well, calls))
            case ast.BinOp(op=ast.MatMult()):  # as in a search for neighbours
                return False
        return isinstance(use, _WRAPPING) and self._ends_well(use)


def is_only_reduced(tree: ast.Module, name: str, line: int) -> bool:
    """`name` is the container's, as the line that adds to it has it."""
    flow = _Flow(tree)
    found = (x for x in flow.nodes if name_of(x) == name and vars(x).get("lineno") == line)
    container = next(found, None)
    return container is not None and flow.name_ends_well(container) and flow.reductions > 0
