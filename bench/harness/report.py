"""What a suite hands back, and how that is printed."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass
class Report:
    title: str
    # The first line is the heading.
    table: list[list[str]]
    # Everything that was measured, for the JSON file.
    figures: dict[str, object]
    misses: list[str] = field(default_factory=list)


def verdict(met: bool) -> str:
    return "met" if met else "MISS"


def format_table(table: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])] for name, *cells in table)
    return "\n".join("  ".join(line).rstrip() for line in lines)
