"""The manual's tables of advice, from the frameworks' own."""

from pitfalls.frameworks import TABLES
from pitfalls.frameworks.advice import Advice
from pitfalls.report.markup import markdown_table


def _row(advice: Advice) -> list[str]:
    kinds = dict.fromkeys(name.partition(".")[0] for name in advice.messages)
    return [", ".join(f"`{kind}`" for kind in kinds), advice.fix]


def frameworks_tables() -> str:
    return "\n\n".join(
        f"### `{table.__name__.rpartition('.')[2]}`\n\n"
        + markdown_table(["kind", "fix"], list(map(_row, table.ADVICE)))
        for table in sorted(TABLES, key=lambda x: x.__name__)
    )
