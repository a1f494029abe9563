"""Reads ftrace's text, where the clock is the time-stamp counter and a tick is an instruction."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .site import BenchError

LINE = re.compile(r" *.*?-\d+ +\[(\d+)\] \S+ +(\d+): (.*)")
ENTRIES = re.compile(r"entries-in-buffer/entries-written: (\d+)/(\d+)")

Span = tuple[int, int]


@dataclass(frozen=True)
class Event:
    cpu: int
    time: int
    text: str


class Trace:
    def __init__(self, path: Path) -> None:
        text = path.read_text(errors="replace")
        self.path = path
        matches = filter(None, map(LINE.fullmatch, text.splitlines()))
        self.events = [Event(int(match[1]), int(match[2]), match[3]) for match in matches]
        entries = ENTRIES.search(text)
        if not entries or entries[1] != entries[2] or not self.events:
            raise BenchError(f"{path} is empty or has lost events")

    def first(self, pattern: str, after: int = 0) -> Event:
        for event in self.events:
            if event.time > after and re.match(pattern, event.text):
                return event
        raise BenchError(f"{self.path} has no event like {pattern!r}")

    def busy(self, since: int) -> list[Span]:
        """When a CPU ran anything but its idle task. Each is taken to be busy from `since`."""
        spans = []
        running: dict[int, int | None] = {}
        for event in self.events:
            if switch := re.match(r"sched_switch: .* prev_pid=(\d+) .* next_pid=(\d+)", event.text):
                start = running.get(event.cpu, since)
                if switch[1] != "0" and start is not None:
                    spans.append((start, event.time))
                running[event.cpu] = None if switch[2] == "0" else event.time
        end = self.events[-1].time
        return spans + [(start, end) for start in running.values() if start is not None]


def covered(spans: Iterable[Span], within: Span) -> int:
    """How much of `within` lies in at least one span."""
    reached, limit = within
    total = 0
    for start, end in sorted(spans):
        start, end = max(start, reached), min(end, limit)
        if start < end:
            total += end - start
            reached = end
    return total
