"""What each framework calls the remedies for our findings. None of them is ever imported."""

from pitfalls.frameworks import (
    accelerate,
    diffusers,
    lightning,
    peft,
    stable_baselines3,
    torch_geometric,
    transformers,
)

# The first row that fits counts, so a framework comes before those that it builds on.
TABLES = (peft, lightning, transformers, diffusers, torch_geometric, stable_baselines3, accelerate)
ADVICE = tuple(row for table in TABLES for row in table.ADVICE)
SETTINGS = tuple(dict.fromkeys(row.setting for row in ADVICE if row.setting))
