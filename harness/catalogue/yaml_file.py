"""Reads a case's YAML, within limits that no real case comes near."""

import re
from pathlib import Path
from typing import Any

import yaml

from pitfalls.errors import UsageError

MAX_YAML_BYTES = 2**20
MAX_VALUES = 10_000
MAX_DEPTH = 32
_TOO_DEEP = f"is nested more than {MAX_DEPTH} deep, or contains itself"


def _check_size(root: yaml.Node) -> None:
    """An alias counts as a copy of what it names, since that is what it becomes."""
    ahead, values, characters = [(root, 1)], 0, 0
    while ahead:
        node, depth = ahead.pop()
        values += 1
        if depth > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        if isinstance(node, yaml.ScalarNode):
            characters += len(node.value)
        else:
            is_mapping = isinstance(node, yaml.MappingNode)
            children = (x for pair in node.value for x in pair) if is_mapping else node.value
            ahead += ((child, depth + 1) for child in children)
        if values > MAX_VALUES or characters > MAX_YAML_BYTES:
            raise ValueError(f"has over {MAX_VALUES:,} values or 1 MiB, with aliases written out")


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML keeps the last of two equal keys, which would silently drop a pasted claim."""

    def construct_document(self, node: yaml.Node) -> Any:
        _check_size(node)
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"the key '{key.value}' appears twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 1e-3 as text. Hydra and people read it as a number.
_UniqueKeyLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_YAML_BYTES:
            raise UsageError(f"{path}: a case's YAML may be at most 1 MiB")
        # Given bytes, PyYAML tells UTF-8 from UTF-16 by the BOM.
        content = yaml.load(path.read_bytes(), _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise UsageError(f"{path}, line {line}: invalid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise UsageError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise UsageError(f"{path}: {_TOO_DEEP}") from None
    except (OSError, ValueError) as error:
        raise UsageError(f"{path}: {error}") from None
    if not isinstance(content, dict):
        raise UsageError(f"{path}: expected keys such as title, variants and claims")
    return content
