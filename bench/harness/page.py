"""Turns the results into a page. In the manual's, only what is between a pair of marks changes."""

import json
import re
from pathlib import Path
from typing import Any

from . import plot
from .report import Plot

MANUAL = Path(__file__).resolve().parents[2] / "docs/performance.md"
FILES = "performance"
BLOCK = re.compile(r"^<!-- (?P<kind>table|plot) (?P<name>\S+) -->\n.*?^<!-- end -->$", re.S | re.M)


def markdown(table: list[list[str]]) -> list[str]:
    def rule(column: tuple[str, ...]) -> str:
        return "---:" if all(re.fullmatch(r"[-\d,.%]*", cell) for cell in column[1:]) else "---"

    rules = [rule(column) for column in zip(*table, strict=True)]
    lines = (table[0], rules, *table[1:])
    return [f"| {' | '.join(line)} |".replace("MISSED", "**missed**") for line in lines]


def block(kind: str, report: dict[str, Any], folder: Path) -> list[str]:
    if kind == "table":
        notes = [line for note in report["notes"] for line in ("", note)]
        return [f"{report['title']}:", "", *markdown(report["table"]), *notes]
    if not report["plot"]:
        return []
    picture = f"{FILES}/{report['name']}.svg"
    plot.draw(folder / picture, Plot(**report["plot"]))
    return [f"![{report['title']}]({picture})"]


def bare(results: dict[str, Any]) -> str:
    """The manual's words are about the lab."""
    marks = [f"{kind} {name}" for name in results["reports"] for kind in ("table", "plot")]
    blocks = [f"<!-- {mark} -->\n<!-- end -->" for mark in ("table versions", *marks)]
    return "\n\n".join([f"# cokern on {results['cpu']}", results["method"], *blocks]) + "\n"


def write(results: dict[str, Any], folder: Path) -> Path:
    (folder / FILES).mkdir(parents=True, exist_ok=True)
    (folder / FILES / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    table = [["what", "version"], *map(list, results["versions"].items())]
    reports = results["reports"] | {"versions": {"title": "Versions", "table": table, "notes": []}}

    def fill(found: re.Match[str]) -> str:
        if found["name"] not in reports:
            return found[0]
        lines = block(found["kind"], reports[found["name"]], folder)
        return "\n".join([found[0].partition("\n")[0], *lines, "", "<!-- end -->"])

    page = folder / MANUAL.name
    page.write_text(
        BLOCK.sub(fill, MANUAL.read_text() if results["on"] == "lab" else bare(results))
    )
    return page
