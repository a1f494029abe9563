#!/usr/bin/python3
"""neighbour_rows.py SUBJECT MEMORY_LOAD KIB,KIB... ROW...: prints their samples as JSON."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator

import machines
from samples import Samples, print_results
from shell import HOST_CPUS, Machine

THRASHED_KIB = 131072
MOST_THRASHERS = 8
SAMPLES = 3
SECONDS = 10


@contextlib.contextmanager
def busy_host(script: str) -> Iterator[None]:
    cpus = ",".join(map(str, HOST_CPUS))
    command = ["taskset", "--cpu-list", cpus, "sh", "-c", script]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True) as load:
        try:
            yield
        finally:
            os.killpg(load.pid, signal.SIGKILL)


def contention(machine: Machine, program: str, sizes: list[str]) -> dict[str, Samples]:
    def chase(state: str) -> dict[str, Samples]:
        outputs = {size: machine.ask(f"{program} chase {size}") for size in sizes}
        return {
            f"load-{size}k-{state}": Samples([1000 * float(it) for it in output.split()])
            for size, output in outputs.items()
        }

    quiet = chase("quiet")
    thrashers = f"{program} thrash {THRASHED_KIB} & " * min(len(HOST_CPUS), MOST_THRASHERS)
    with busy_host(f"{thrashers} wait"):
        machine.settle()
        return quiet | chase("thrashed")


def cyclictest(machine: Machine) -> dict[str, Samples]:
    command = f"cyclictest --quiet --mlockall --priority=90 --nsecs --duration={SECONDS}"
    with busy_host("while hackbench --loops 1000; do :; done"):
        outputs = [machine.ask(command) for _ in range(SAMPLES)]
    return {
        f"wake-up-{name}": Samples([float(re.findall(rf"{word}: *(\d+)", it)[0]) for it in outputs])
        for name, word in (("mean", "Avg"), ("worst", "Max"))
    }


def main() -> None:
    subject, program, sizes, *rows = sys.argv[1:]
    machine = machines.start(subject)
    machine.settle()
    results = contention(machine, program, sizes.split(",")) if "contention" in rows else {}
    results |= cyclictest(machine) if "cyclictest" in rows else {}
    machine.end()
    print_results(results)


if __name__ == "__main__":
    main()
