#!/usr/bin/python3
"""exits.py SUBJECT SECONDS: prints, as JSON, the exits of a guest at work for that long."""

import json
import sys
import time
from collections import Counter

import machines
from shell import host

WORK = "null-call timer-wake-up fork page-fault context-switch pipe-round-trip create-delete-10k"


def exits() -> Counter[str]:
    return Counter(json.loads(host("cokern stats --json worker"))["guard_exits"])


machine = machines.guest(sys.argv[1], ["--name=worker"])
# Asking the host for entropy, or ringing it for a line of the log, is I/O.
machine.ask("(cd /sys/bus/virtio/drivers/virtio_rng; echo virtio* >unbind); busybox dmesg -n 1")
machine.ask(f"while /kernel_ops {WORK}; do :; done >/dev/null &")
machine.settle()
before = exits()
time.sleep(float(sys.argv[2]))
print(json.dumps(exits() - before))
machine.ask("kill $!")
machine.end()
