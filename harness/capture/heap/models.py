"""The script's modules, optimizers and loaders, held weakly, and their tensors."""

import weakref
from collections.abc import Iterator
from typing import Any
from weakref import WeakSet

from pitfalls.capture.compat.tensors import is_tensor, tensor_field
from pitfalls.capture.compat.torch_names import MODULES, PARAMETERS
from pitfalls.capture.compat.type_info import attributes_of, type_info
from pitfalls.capture.heap.links import links_of

_MOST_REMEMBERED = 256


def _values(table: Any) -> list[Any]:
    """A TorchScript module's tables are no dicts."""
    return list(dict.values(table)) if issubclass(type(table), dict) else []


def modules_in(module: Any) -> Iterator[Any]:
    found, queue = {id(module)}, [module]
    for owner in queue:
        yield owner
        for child in _values(attributes_of(owner).get(MODULES)):
            if child is not None and id(child) not in found:
                found.add(id(child))
                queue.append(child)


def names_in(model: Any) -> dict[int, tuple[str, ...]]:
    """By id, each module's name after those around it. Numbered ones of a class share a `*`."""
    names: dict[int, tuple[str, ...]] = {id(model): (type_info(model).name,)}
    queue = [(model, "")]
    for owner, prefix in queue:
        table: Any = attributes_of(owner).get(MODULES)
        children = dict.copy(table) if issubclass(type(table), dict) else {}
        are_alike = len({id(type(x)) for x in children.values()}) == 1
        for key, child in children.items():
            if child is not None and id(child) not in names and type(key) is str:
                name = prefix + ("*" if are_alike and key.isdigit() else key)
                shown = name if name[0].isidentifier() else f"{names[id(model)][0]}.{name}"
                names[id(child)] = (*names[id(owner)], shown)
                queue.append((child, f"{name}."))
    return names


def tensors_of(module: Any, table: str = PARAMETERS) -> list[Any]:
    tables = (attributes_of(owner).get(table) for owner in modules_in(module))
    return [x for own in tables for x in _values(own) if x is not None]


def parameters_of(optimizer: Any) -> list[Any]:
    groups = attributes_of(optimizer).get("param_groups")
    lists = (x.get("params") for x in (groups if type(groups) is list else ()) if type(x) is dict)
    return [x for found in lists if type(found) is list for x in found if is_tensor(x)]


def state_of(optimizer: Any) -> list[Any]:
    entries = _values(attributes_of(optimizer).get("state"))
    values = (x for entry in entries for x in _values(entry))
    return [x for one in values for x in (one if type(one) is list else (one,)) if is_tensor(x)]


class Models:
    def __init__(self) -> None:
        self.fetchers: WeakSet[Any] = WeakSet()
        """What reads the data set, for each loader that is running in this process."""
        self._modules: dict[int, weakref.ref[Any]] = {}
        self._optimizers: dict[int, weakref.ref[Any]] = {}

    @staticmethod
    def _add(table: "dict[int, weakref.ref[Any]]", value: Any) -> None:
        if len(table) >= _MOST_REMEMBERED:
            for key in [key for key, reference in table.items() if reference() is None]:
                del table[key]
        if len(table) < _MOST_REMEMBERED:
            table[id(value)] = weakref.ref(value)

    def add_module(self, module: Any) -> None:
        self._add(self._modules, module)

    def add_optimizer(self, optimizer: Any) -> None:
        self._add(self._optimizers, optimizer)

    @property
    def modules(self) -> list[Any]:
        return [x for reference in list(self._modules.values()) if (x := reference()) is not None]

    @property
    def optimizers(self) -> list[Any]:
        references = list(self._optimizers.values())
        return [x for reference in references if (x := reference()) is not None]

    def optimized(self) -> dict[int, Any]:
        return {id(x): x for optimizer in self.optimizers for x in parameters_of(optimizer)}

    def parameters(self) -> dict[int, Any]:
        return {id(x): x for module in self.modules for x in tensors_of(module)} | self.optimized()

    def item_bytes(self) -> int:
        """Of the first floating weight of the latest module, which its activations likely share."""
        tables = (
            attributes_of(x).get(PARAMETERS) for one in self.modules[-1:] for x in modules_in(one)
        )
        types = (
            tensor_field(x, "dtype") for table in tables for x in _values(table) if is_tensor(x)
        )
        return next((x.itemsize for x in types if x and x.is_floating_point), 4)

    def may_waste_gradients(self) -> bool:
        """Optimizers take turns, or a weight that none of them has gets gradients."""
        if len(self.optimizers) != 1:
            return bool(self.optimizers)
        optimized = self.optimized()
        others = (x for key, x in self.parameters().items() if key not in optimized)
        return any(is_tensor(x) and tensor_field(x, "requires_grad") for x in others)


def input_tensors(inputs: list[Any]) -> list[Any]:
    """The data that a module is given, without what another has computed."""
    inner = [x.child for one in inputs if type_info(one).base is dict for x in links_of(one)]
    return [x for x in (*inputs, *inner) if is_tensor(x) and tensor_field(x, "is_leaf")]
