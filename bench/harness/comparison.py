"""The table that most suites end in: each subject's cost over a reference, against a target."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Self

from .report import Plot, Report, Results, verdict
from .subjects import FAILED, GUEST, SUBJECTS

EMPTY = "-"


@dataclass(frozen=True)
class Cost:
    median: float
    # As a part of the median.
    spread: float
    samples: Sequence[float]

    @classmethod
    def of(cls, samples: Sequence[float]) -> Self:
        median = statistics.median(samples)
        return cls(median, (max(samples) - min(samples)) / median, samples)

    @classmethod
    def by_quartiles(cls, samples: Sequence[float]) -> Self:
        low, median, high = statistics.quantiles(samples, method="inclusive")
        return cls(median, (high - low) / median, samples)

    @classmethod
    def of_all(cls, results: Results) -> dict[str, dict[str, Self]]:
        return {
            name: {row: cls.of(it["costs"]) for row, it in rows.items()}
            for name, rows in results.items()
        }


# By subject, and then by row.
Costs = Mapping[str, Mapping[str, Cost]]


@dataclass(frozen=True)
class Line:
    row: str
    against: str
    # The highest ratio of costs that meets the target, if there is one.
    most: float | None = None
    # What the papers found, on hardware.
    paper: str = ""


@dataclass
class Comparison:
    name: str
    title: str
    costs: Costs
    # Why each other subject has no figures.
    reasons: Mapping[str, str]
    judged: Sequence[str] = field(default_factory=lambda: [GUEST])

    def report(self, lines: Sequence[Line]) -> Report:
        heading = ["row", "against", "its cost", *SUBJECTS, "spread", "at most", "", "papers"]
        report = Report(self.name, self.title, [heading], {})
        report.failed = [name for name, reason in self.reasons.items() if reason == FAILED]
        ratios = [self._add(report, line) for line in lines]
        used = [column for column in zip(*report.table, strict=True) if any(column[1:])]
        report.table = [list(line) for line in zip(*used, strict=True)]
        for reason in dict.fromkeys(self.reasons.values()):
            names = ", ".join(name for name in SUBJECTS if self.reasons.get(name) == reason)
            report.notes.append(f"No figure for {names}: {reason}.")
        series = {name: [it.get(name) for it in ratios] for name in SUBJECTS if name in self.costs}
        if any(ratios):
            labels = [f"{line.row} / {line.against}" for line in lines]
            report.plot = Plot("cost, as a ratio: less is better", labels, series)
        return report

    def _add(self, report: Report, line: Line) -> dict[str, float]:
        costs = {name: rows[line.row] for name, rows in self.costs.items() if line.row in rows}
        base = costs.get(line.against)
        ratios = {name: it.median / base.median for name, it in costs.items()} if base else {}
        judged = [name for name in self.judged if line.most and name in ratios]
        missed = [name for name in judged if line.most and ratios[name] > line.most]
        shown = {name: f"{it:.3f}" for name, it in ratios.items()}
        # With nothing to compare them with, the costs themselves.
        shown = shown or {name: f"{it.median:,.0f}" for name, it in costs.items()}
        is_spread = any(len(it.samples) != 1 for it in costs.values())
        report.table.append(
            [
                line.row,
                line.against,
                f"{base.median:,.0f}" if base else EMPTY,
                *(shown.get(name, EMPTY) for name in SUBJECTS),
                f"{max(it.spread for it in costs.values()):.1%}" if is_spread else EMPTY,
                f"{line.most:.3g}" if line.most else "",
                verdict(not missed) if judged else "",
                line.paper,
            ]
        )
        report.figures[f"{line.row} / {line.against}"] = {
            "costs": {name: asdict(cost) for name, cost in costs.items()},
            "ratios": ratios,
            "at_most": line.most,
            "met": not missed if judged else None,
        }
        report.misses += [
            f"{line.row} costs {name} {ratios[name]:.3f} of {line.against}, not {line.most:.3g}"
            for name in missed
        ]
        return ratios
