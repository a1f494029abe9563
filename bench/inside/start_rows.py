#!/usr/bin/python3
"""start_rows.py SUBJECT MIB...: prints, as JSON, how long a guest of each size takes for `true`."""

import json
import subprocess
import sys
from functools import partial

import kvm
import machines
import xen
from samples import timed
from shell import host

# After one more, which fills the caches.
SAMPLES = 3


def command(subject: str, mib: int) -> list[str]:
    if subject == "kvm":
        kvm.prepare()
        return kvm.microvm()
    if subject == "xen":
        xen.prepare()
        return xen.one_shot()
    return [*machines.cokern_run(subject, memory=mib), "--", "true"]


def main() -> None:
    subject, *sizes = sys.argv[1:]
    results: dict[str, list[int]] = {}
    for size in sizes:
        run = partial(subprocess.run, command(subject, int(size)), check=True, stdout=sys.stderr)
        if not results:
            run()
        results[size] = [timed(run) for _ in range(SAMPLES)]
    # QEMU's status is the same after a panic.
    if subject == "kvm":
        host("grep -q 'Power down' /run/kvm.log || ! cat /run/kvm.log >&2")
    print(json.dumps(results))


if __name__ == "__main__":
    main()
