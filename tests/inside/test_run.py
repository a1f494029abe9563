"""A guest in the foreground."""

import os
import shutil

from support import host
from support.guests import listed, run
from support.programs import EVERY_BYTE, FAILED, Result


def test_dry_run_prints_the_plan_and_changes_nothing(before):
    loaded = host.MODULE.exists()
    options = ["--name", "planned", "--cpuset-cpus", "2-3", "--memory", "0.5g"]
    plan = run("--dry-run", *options, "true").output()
    for fact in ("planned", os.uname().release, "2-3", "512M"):
        assert fact in plan
    assert not before.missing()
    assert host.MODULE.exists() == loaded
    assert listed("-a") == []
    run("--dry-run", "--cpuset-cpus", "0", "true").check_refusal(FAILED, "CPU 0")


def test_run_carries_a_command_and_leaves_nothing(before):
    script = 'cat; printf "%s|" "$A" "$PWD" "$(hostname)" "$@" >&2; exit 42'
    options = ["-i", "-e", "A=b c", "-w", "/usr", "--name", "front"]
    result = run(*options, "--", "sh", "-c", script, "sh", "", b"\xff", input=EVERY_BYTE)
    assert not before.missing()
    assert result == Result(42, EVERY_BYTE, b"b c|/usr|front||\xff|")


def test_with_no_command_a_shell_runs_in_the_root_given(tmp_path):
    root = tmp_path / "a root, with: punctuation"
    (root / "bin").mkdir(parents=True)
    shutil.copy("/bin/busybox", root / "bin")
    (root / "bin/sh").symlink_to("busybox")
    (root / "note").write_text("from the folder\n")
    files = sorted(root.rglob("*"))

    script = b"""set -e
        test ! -e /usr/bin/python3
        echo from the guest >>/note; busybox cat /note; busybox touch /made
        busybox cat /proc/cmdline /proc/sys/kernel/pid_max"""
    options = ["--root", root, "--append", "sysctl.kernel.pid_max=12345 harmless=yes"]
    *note, arguments, pid_max = run(*options, input=script).output().splitlines()
    assert note == ["from the folder", "from the guest"]
    assert {"harmless=yes", "noapic"} <= set(arguments.split())
    assert pid_max == "12345"
    assert sorted(root.rglob("*")) == files
    assert (root / "note").read_text() == "from the folder\n"
