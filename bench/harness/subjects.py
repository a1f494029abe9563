"""The ways to give a program one CPU, 512 MiB and the lab's kernel. Each returns its output."""

from collections.abc import Callable, Sequence
from pathlib import Path

from .lab import Lab

MEMORY = "512M"

Subject = Callable[[Lab, Sequence[str | Path]], str]


def alone(lab: Lab, command: Sequence[str | Path]) -> str:
    return lab.run(command, cpus=1, memory=MEMORY)


def guest(lab: Lab, command: Sequence[str | Path]) -> str:
    # The lab's own kernel has nokaslr when it counts instructions.
    options = ["--cpus=1", f"--memory={MEMORY}", "--append=nokaslr"]
    return lab.run(["cokern", "run", *options, "--", *command])


BASELINE = "alone"
# The one that targets apply to. Any other is a peer.
JUDGED = "guest"
SUBJECTS: dict[str, Subject] = {BASELINE: alone, JUDGED: guest}
