"""The private parts of NumPy, pyplot, pandas, Pillow and IPython. None of them is imported here."""

import sys
from enum import Enum
from typing import Any

from pitfalls.capture.compat.type_info import TypeInfo, attributes_of, class_attributes, type_info

_ONE_BYTE_MODES = ("1", "L", "P")


def pixel_bytes(value: Any, kind: TypeInfo) -> int:
    pillow = sys.modules.get("PIL.Image")
    if pillow is None or not kind.derives_from(attributes_of(pillow).get("Image")):
        return 0
    attributes = attributes_of(value)
    pixels: Any = attributes.get("_im", attributes.get("im"))
    if type_info(pixels).name != "ImagingCore":  # not decoded yet, or closed
        return 0
    width, height = pixels.size
    return int(width * height * (1 if pixels.mode in _ONE_BYTE_MODES else 4))


def past_stand_in(base: Any) -> Any:
    """`as_strided` puts an object of its own between a view and the array that has its bytes."""
    return attributes_of(base).get("base") if type_info(base).name == "DummyArray" else base


def figure_table() -> Any:
    """pyplot's dict of open figures. None if it has moved."""
    if "matplotlib.pyplot" not in sys.modules:
        return {}
    registry = attributes_of(sys.modules.get("matplotlib._pylab_helpers")).get("Gcf")
    return class_attributes(registry).get("figs") if registry else None


def table_blocks(table: Any) -> Any:
    """What holds the arrays of a pandas object."""
    return attributes_of(table).get("_mgr")


def is_ipythons(variables: dict[str, Any]) -> bool:
    return "get_ipython" in variables and "_oh" in variables


def plain_value_of(member: Any) -> Any:
    """An enum's value, and anything else as it is."""
    return attributes_of(member).get("_value_") if issubclass(type(member), Enum) else member


def scale_of(scaler: Any) -> Any:
    """A GradScaler's factor, as a tensor. `get_scale` would wait. None if it is switched off."""
    return None if scaler is None else attributes_of(scaler).get("_scale")
