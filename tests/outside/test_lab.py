"""`cokern lab` itself. These tests run on this machine, and start one lab at a time."""

import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from support.programs import (
    BUILD,
    EVERY_BYTE,
    FAILED,
    NOBODY,
    USAGE,
    Background,
    Process,
    children,
    cokern,
    execute,
    misbehave,
    release,
    wait_until,
)
from support.terminal import Terminal

SMALL_LAB = ["lab", "--timeout", "200", "--cpus", "2", "--memory", "512M"]

SURVEY = """
cat
printf 'on stderr\\377' >&2
id -u >user; nproc >cpus; command -v cokern >program; ls /sys/class/net >interfaces
cat /sys/bus/pci/devices/*/class >classes; ls /boot >kernels
cat ../outside >seen; echo changed >../outside && echo made >../made && cat ../outside >changed
exit 42
"""

# One CPU turns a NIC's memory off and on, while the others program their timers.
REMAPPING = """
import os, time
for cpu in (1, 2, 3):
    if not os.fork():
        os.sched_setaffinity(0, {cpu})
        os.closerange(0, 3)
        while True:
            time.sleep(1e-5)
os.sched_setaffinity(0, {0})
config = os.open("/sys/bus/pci/devices/0000:00:08.0/config", os.O_WRONLY)
print(sum(os.pwrite(config, command, 4) for command in [b"\\0", b"\\2"] * 5000))
"""


@pytest.fixture(scope="module")
def survey():
    """One lab, started with no privilege from a copy of the build that any user can read."""
    with tempfile.TemporaryDirectory() as name:
        top, user = Path(name), NOBODY if os.geteuid() == 0 else {}
        for part in ("bin", "libexec", "lib", "share"):
            shutil.copytree(BUILD / part, top / "build" / part, symlinks=True)
        folder = top / "a folder, with spaces"
        folder.mkdir()
        (top / "outside").write_text("original")
        for path in (top, folder, top / "outside"):
            path.chmod(0o777)
        env = {"PATH": os.environ["PATH"], "HOME": name}
        command = [top / "build/bin/cokern", *SMALL_LAB, "--", "sh", "-c", SURVEY]
        yield execute(*command, input=EVERY_BYTE * 1024, cwd=folder, env=env, **user), folder


def test_streams_and_status_pass_through(survey):
    result, _ = survey
    assert (result.status, result.stderr) == (42, b"on stderr\xff")
    assert result.stdout == EVERY_BYTE * 1024


def test_the_command_is_root_with_cokern_and_both_kernels(survey):
    _, folder = survey
    assert [(folder / name).read_text() for name in ("user", "cpus")] == ["0\n", "2\n"]
    assert (folder / "program").read_text() == f"{folder.parent}/build/bin/cokern\n"
    kernels = set((folder / "kernels").read_text().split())
    assert {f"vmlinuz-{release(prefix)}" for prefix in ("6.1", "6.12")} <= kernels


def test_writes_last_only_in_the_current_folder(survey):
    _, folder = survey
    assert [(folder / name).read_text() for name in ("seen", "changed")] == [
        "original",
        "changed\n",
    ]
    assert (folder.parent / "outside").read_text() == "original"
    assert not (folder.parent / "made").exists()


def test_there_is_no_network_device(survey):
    _, folder = survey
    assert (folder / "interfaces").read_text() == "lo\n"
    classes = (folder / "classes").read_text().split()
    assert classes and not any(kind.startswith("0x02") for kind in classes)


def await_helpers(lab):
    def started():
        found = children(lab.pid)
        names = [process.name for process in found]
        return "virtiofsd" in names and any(name.startswith("qemu") for name in names) and found

    return wait_until(started, "QEMU to start")


def await_gone(helpers):
    def is_gone(helper):
        now = Process.find(helper.pid)
        return now is None or now.state == "Z"

    wait_until(lambda: all(map(is_gone, helpers)), f"{helpers} to end", deadline=30)


def test_a_timeout_ends_it():
    with Background("lab", "--timeout", "3", "--memory", "512M", "sleep", "9999") as lab:
        helpers = await_helpers(lab)
        result = lab.finish()
    assert result.status == FAILED and "--timeout" in result.error.splitlines()[-1]
    await_gone(helpers)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["SIGINT", "SIGKILL"])
@pytest.mark.parametrize("phase", ["booting", "running"])
def test_a_signal_leaves_no_qemu(phase, number):
    with Background(*SMALL_LAB, "--", "sh", "-c", "echo running; exec sleep 9999") as lab:
        helpers = await_helpers(lab)
        if phase == "running":
            lab.expect(b"running\n")
        lab.send_signal(number)
        assert lab.finish().status in (-number, 128 + number)
    await_gone(helpers)


def test_a_kernel_warning_fails_a_command_that_succeeds():
    result = cokern(*SMALL_LAB, "--", *misbehave(release("6.12"), "warn"))
    assert (result.status, result.stdout) == (FAILED, b"")
    assert "a warning on purpose" in result.error and "Call Trace" in result.error


def test_a_kernel_panic_fails_it():
    result = cokern(*SMALL_LAB, "--", "sh", "-c", "echo c >/proc/sysrq-trigger")
    assert result.status == FAILED
    assert "Kernel panic - not syncing: sysrq triggered crash" in result.error


@pytest.mark.parametrize(
    ("options", "status", "phrase"),
    [
        ("--cpus 0", USAGE, "--cpus"),
        ("--firmware coreboot", USAGE, "uefi"),
        ("--memory 1M", FAILED, "256M"),
        ("--kernel 5.4", FAILED, "choose from"),
        ("--cpus 5 --threads 2", FAILED, "--cpus 6"),
        ("--qemu-arg=-no-such-option", FAILED, "-no-such-option"),
    ],
)
def test_a_bad_option(options, status, phrase):
    cokern("lab", "--timeout", "200", *options.split(), "true").check_refusal(status, phrase)


@pytest.mark.slow
def test_with_no_command_there_is_a_shell_on_the_terminal():
    with Terminal(33, 99) as terminal, Background(*SMALL_LAB, **terminal.as_controlling()) as lab:
        terminal.type(b"stty size; exit 7\n")
        terminal.expect(b"33 99")
        assert lab.finish().status == 7


@pytest.mark.slow
def test_with_icount_time_passes_only_as_instructions_run():
    # An idle lab leaps over a sleep that would outlast its timeout.
    assert cokern(*SMALL_LAB, "--icount", "--", "sleep", "600").output() == ""


@pytest.mark.slow
def test_the_emulator_survives_a_changing_memory_map_with_xapic():
    machine = ["--cpus", "4", "--memory", "512M", "--iommu=amd", "--apic", "xapic"]
    nic = ["--qemu-arg=-device", "--qemu-arg=e1000e,addr=8.0,romfile="]
    result = cokern("lab", "--timeout", "200", *machine, *nic, "--", "python3", "-c", REMAPPING)
    assert (result.status, result.stdout) == (0, b"10000\n"), result.error
