"""For low-latency work: PREEMPT_RT, huge pages, pinned back ends, and the clock."""

import contextlib
import os
import re
import shutil
import time
from pathlib import Path

import pytest

from support import host
from support.guests import Shell, detached, run
from support.programs import BUILD, FAILED, Background, children, execute, processes, wait_until
from support.regions import region
from support.terminal import Terminal

pytestmark = pytest.mark.slow


def test_gigantic_pages_and_progress_while_much_ram_is_zeroed():
    """First, while the lab's RAM is in one piece."""
    script = "cat /sys/kernel/mm/hugepages/*/nr_hugepages"
    options = [
        "--memory",
        "2G",
        "--append",
        "hugepagesz=1G hugepages=1 hugepagesz=2M hugepages=300",
    ]
    with Terminal() as terminal:
        screen = {
            "stderr": terminal.as_controlling()["stderr"],
            "env": os.environ | {"TERM": "vt100"},
        }
        with Background("run", *options, "--", "sh", "-c", script, **screen) as job:
            terminal.expect(b"zeroing RAM for")
            terminal.expect(b"zeroing 2G of RAM")
            assert job.finish().stdout == b"1\n300\n"
    assert run("--memory", "1G", "true").stderr == b""


@pytest.fixture
def realtime():
    """The options for it. Its module is put where those of the lab's own kernels are."""
    (modules,) = (BUILD / "test/realtime/lib/modules").iterdir()
    prebuilt = BUILD / "lib/cokern/modules" / modules.name
    shutil.copytree(BUILD / "test/realtime-modules" / modules.name, prebuilt, dirs_exist_ok=True)
    return ["--kernel", BUILD / f"test/realtime/boot/vmlinuz-{modules.name}", "--modules", modules]


def test_preempt_rt_with_an_isolated_cpu_has_every_device(realtime, tmp_path):
    disk = tmp_path / "disk.img"
    disk.write_bytes(b"on the disk".ljust(1 << 20))
    isolation = "nohz_full=1 isolcpus=1 rcu_nocbs=1 idle=poll"
    options = ["--cpus", "2", "--append", isolation, "--disk", disk, "--net", "nat", "--shm", "rt"]
    with (
        region("rt", "1M"),
        detached("peer") as peer,
        detached("rt", *realtime, *options, "--link", "peer", "--boot-timeout", "300") as guest,
    ):
        facts = guest.sh("""
            cat /sys/kernel/realtime /sys/devices/system/cpu/nohz_full; head -c 11 /dev/vda
            test -c /dev/cokern/rt; for peer in host peer.link; do ping -qfc 50 $peer >&2; done
        """)
        assert facts.splitlines() == ["1", "1", "on the disk"]
        with guest.begin("socat", "-d", "-d", "VSOCK-LISTEN:5000", "EXEC:cat") as server:
            wait_until(lambda: b"listening" in server.stderr.readline(), "socat to listen")
            address = f"VSOCK-CONNECT:{guest.info()['cid']}:5000"
            assert peer.sh(f"head -c 4M /dev/zero | socat -t 60 - {address} | wc -c") == "4194304"

        # With idle=poll, only a CPU that runs one task goes without its tick.
        spin = ["taskset", "-c", "1", "sh", "-c", "echo spinning; while :; do :; done"]
        with Shell(guest) as shell, guest.begin(*spin) as spinner:
            spinner.expect(b"spinning")
            earlier = shell.interrupts()
            time.sleep(3)
            later = shell.interrupts()
        ticks = [host.interrupt("LOC", text).counts for text in (earlier, later)]
        on_first, on_isolated = (new - old for old, new in zip(*ticks, strict=True))
        assert on_isolated * 10 < on_first
        log = guest.log()
        assert "using polling idle threads" in log
        assert "Call Trace" not in log, log


def test_back_ends_keep_to_their_cpus(tmp_path):
    disk = tmp_path / "disk.img"
    disk.write_bytes(bytes(1 << 20))
    with detached("pinned", "--backend-cpus", "5", "--disk", disk, "--net", "nat") as guest:
        guest.sh("dd if=/dev/zero of=/dev/vda count=8 conv=fsync; ping -qc 1 host")
        info = guest.info()
        assert (info["cpus"], info["backend_cpus"]) == ([4], [5])
        supervisor = info["supervisor_pid"]
        workers = [it.pid for it in processes() if it.name == f"vhost-{supervisor}"]
        family = [supervisor, *workers, *(child.pid for child in children(supervisor))]
        names = set()
        for thread in (it for pid in family for it in Path(f"/proc/{pid}/task").iterdir()):
            with contextlib.suppress(ProcessLookupError, FileNotFoundError):
                names.add(name := host.read(thread / "comm"))
                assert os.sched_getaffinity(int(thread.name)) == {5}, name
        assert {"vhost", "iou", "virtiofsd", "cokern"} <= {name.split("-")[0] for name in names}

        run("--cpuset", "5", "true").check_refusal(FAILED, "--backend-cpus of guest pinned")
        run("--backend-cpus", "4", "true").check_refusal(FAILED, "CPU 4", "0-3,5")


def offset(shell):
    """The least by which the guest's clock can be off the host's, in seconds."""
    bounds = []
    for _ in range(5):
        asked = time.time()
        its = float(shell.ask("date +%s.%N"))
        bounds += [its - time.time(), asked - its]
    return max(0, *bounds)


def tick(shell):
    return int(re.search(r"tick: +(\d+)", shell.ask("busybox adjtimex"))[1])


def test_the_clock_follows_the_hosts_leaps_and_rate():
    with (
        detached("follower") as follower,
        detached("loner", "--clock", "own") as loner,
        Shell(follower) as following,
        Shell(loner) as alone,
    ):
        time.clock_settime(time.CLOCK_REALTIME, time.time() + 1000)
        # The host's clock gains five seconds in a hundred.
        execute("busybox", "adjtimex", "-t", "10500").output()
        try:
            wait_until(lambda: abs(tick(following) - 10500) <= 10, "the rate")
            wait_until(lambda: offset(following) < 0.02, "the leap")
            for _ in range(6):
                time.sleep(2)
                assert offset(following) < 0.1
            assert offset(alone) > 999
            assert "UNSYNC" in following.ask("busybox adjtimex")
        finally:
            execute("busybox", "adjtimex", "-t", "10000").output()
            time.clock_settime(time.CLOCK_REALTIME, time.time() - 1000)
