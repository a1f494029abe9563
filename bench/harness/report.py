"""What a suite is asked for, what it hands back, and how that is printed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

# What the scripts in ../inside print, by subject and then by row: the samples' "costs", and how
# many "operations" a profile has.
Results = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Choice:
    rows: Sequence[str]
    subjects: Sequence[str]
    profile: bool


@dataclass
class Plot:
    unit: str
    labels: list[str]
    # A value for each label, where there is one.
    series: Mapping[str, Sequence[float | None]]
    # Curves over a number of bytes, and not bars.
    against_size: bool = False


@dataclass
class Report:
    name: str
    title: str
    # The first line is the heading.
    table: list[list[str]]
    # Everything that was measured, for the JSON file.
    figures: dict[str, object]
    misses: list[str] = field(default_factory=list)
    # The subjects whose runs failed.
    failed: list[str] = field(default_factory=list)
    # Why cells are empty.
    notes: list[str] = field(default_factory=list)
    plot: Plot | None = None

    def __str__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.table, strict=True)]
        lines = (
            "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
            for name, *cells in self.table
        )
        return "\n".join([self.title, *lines, *self.notes])


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"
