#!/usr/bin/python3
"""scaling_rows.py SUBJECT COUNT...: prints, as JSON, what a message costs on each count of CPUs.

"alone" is one kernel with all of them. Any other subject is a kernel for each.
"""

import os
import sys
from functools import partial

import machines
from samples import Samples, print_results, timed
from shell import COUNTED, GUEST_CPUS, HOST_CPU, Machine, ask_all

SAMPLES = 3
# Each of a group's senders writes to each of its receivers.
PAIRS = 5
LOOPS = 400 if COUNTED else 20000


def measure(kernels: list[Machine], groups: int) -> Samples:
    kernels[-1].settle()
    work = partial(ask_all, kernels, f"hackbench -g {groups} -f {PAIRS} -l {LOOPS} >/dev/null")
    messages = len(kernels) * groups * PAIRS * PAIRS * LOOPS
    return Samples([timed(work) / messages for _ in range(SAMPLES)])


def main() -> None:
    subject, counts = sys.argv[1], [int(word) for word in sys.argv[2:]]
    os.sched_setaffinity(0, {HOST_CPU})
    results = {}
    kernels: list[Machine] = []
    for count in counts:
        if subject == "alone":
            kernels.append(machines.alone(cpus=",".join(map(str, GUEST_CPUS[:count]))))
            results[f"on-{count}"] = measure(kernels[-1:], count)
        else:
            cpus = GUEST_CPUS[len(kernels) : count]
            kernels += [machines.guest(subject, cpu=cpu) for cpu in cpus]
            results[f"on-{count}"] = measure(kernels, 1)
    for kernel in kernels:
        kernel.end()
    print_results(results)


if __name__ == "__main__":
    main()
