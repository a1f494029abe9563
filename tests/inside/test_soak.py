"""A hundred guests in turn, each with a disk, a network and a link. Some are killed at random."""

import contextlib
import glob
import os
import random
import signal
import time
from collections import Counter
from pathlib import Path

import pytest

from support import host, network
from support.guests import SMALL, detached, listed, named
from support.programs import Background, cokern, execute, processes, wait_until

pytestmark = pytest.mark.slow

GUESTS = 100
SEED = 1
WORK = "printf $HOSTNAME | dd of=/dev/vda conv=sync,fsync; ping -qc 1 host; ping -qc 1 hub.link"
ENDINGS = ["stop", "stop", "panic", "kill", "kill run", "kill supervisor"]


def open_files():
    """By process. Linux's own count, in file-nr, is off by dozens for each CPU."""
    return Counter(it.name for it in processes() for _ in glob.glob(f"/proc/{it.pid}/fd/*"))


def descriptors(guest):
    """Of its supervisor, and of its agent."""
    supervisor = guest.info()["supervisor_pid"]
    return len(os.listdir(f"/proc/{supervisor}/fd")), int(guest.sh("ls /proc/1/fd | wc -l"))


def cut_short(guest, starter, ending, delay):
    time.sleep(delay)
    if ending == "kill run":
        starter.kill()
        return
    info = wait_until(lambda: [it for it in listed() if it["name"] == guest.name], "its record")
    if ending == "kill":
        cokern("kill", guest.name).output()
    else:
        os.kill(info[0]["supervisor_pid"], signal.SIGKILL)


def live(name, disk, ending, delay):
    """Returns how long it took to start, if it was let."""
    options = [*SMALL, "--disk", disk, "--net", "nat", "-p", "8080:80", "--link", "hub"]
    start = time.monotonic()
    with named(name) as guest, Background("run", "-d", "--name", name, *options) as starter:
        if ending.startswith("kill"):
            cut_short(guest, starter, ending, delay)
            starter.finish()
            return None
        starter.finish().output()
        took = time.monotonic() - start
        guest.sh(WORK)
        if ending == "panic":
            guest.exec("sh", "-c", "echo c >/proc/sysrq-trigger")
        else:
            cokern("stop", name).output()
        assert guest.await_end()["state"] == ("crashed" if ending == "panic" else "exited")
    assert disk.read_bytes()[:512].rstrip(b"\0") == name.encode()
    return took


def test_everything_ends_where_it_began(tmp_path):
    disk, chance = tmp_path / "disk.img", random.Random(SEED)
    execute("truncate", "-s", "1M", disk).output()
    with detached("hub", "--net", "nat") as hub:
        # The first leaves modules loaded and caches filled.
        boot_time = live("first", disk, "stop", 0)
        # This comes first, as the hub's file server keeps open what the hub has run.
        held = descriptors(hub)
        before, files = host.Holdings(), open_files()
        available = host.meminfo()["MemAvailable"]
        with network.restored():
            for number in range(GUESTS):
                ending, delay = chance.choice(ENDINGS), chance.uniform(0, 1.2 * boot_time)
                print(number, ending, f"after {delay:.2f} s")
                boot_time = live(f"guest{number}", disk, ending, delay) or boot_time
        wait_until(lambda: not before.missing(), "everything to return")
        with contextlib.suppress(AssertionError):
            wait_until(lambda: open_files() <= files, "the host's descriptors to close")
        assert open_files() - files == {}
        wait_until(lambda: descriptors(hub) <= held, "the hub's descriptors to close")
        assert host.meminfo()["MemAvailable"] > available - host.MEMORY_SLACK
        assert hub.info()["links"] == [] and hub.sh("ls /sys/class/net").split() == ["eth0", "lo"]
        assert len(list(Path("/sys/class/net").glob("cokern-*"))) == 1
