"""How the script has set up a framework."""

from dataclasses import dataclass

from pitfalls.store.records import Record
from pitfalls.store.records.location import Location

Value = bool | int | float | str | list[str] | None


@dataclass(frozen=True)
class Configured(Record, tag="Configured", keeps="latest", by=("owner", "name", "text")):
    """One value of a setting that a framework's table names."""

    owner: str
    name: str
    value: Value
    text: str
    """As in `TrainingArguments(save_steps=1)`."""
    place: Location | None
    """The line that sets it, or else the call that leaves it at its default."""
