"""ls, inspect, logs, console, stop, kill, wait and rm."""

import os
from pathlib import Path

import pytest

from support import host
from support.guests import detached, listed, named, run
from support.programs import FAILED, Background, cokern
from support.terminal import Terminal


def test_inspect_describes_a_running_guest(guest):
    info = guest.info()
    expected = {"name": guest.name, "state": "running", "kernel": os.uname().release}
    expected |= {"memory": 256 * host.MIB, "guard": False}
    expected |= dict.fromkeys(["reason", "exit_code", "address"])
    assert {key: info[key] for key in expected} == expected
    assert set(info["cpus"]) == set(range(6)) - host.online_cpus()
    assert len(info["cpus"]) == int(guest.sh("nproc")) == 2
    assert sum(extent["size"] for extent in info["extents"]) == info["memory"]
    assert info["cid"] > 2
    assert Path(f"/proc/{info['supervisor_pid']}/exe").resolve().name == "cokern"
    assert "running" in cokern("inspect", guest.name).output()


def test_ls(guest):
    assert listed() == listed("-a") == [guest.info()]
    heading, row = cokern("ls").output().splitlines()
    assert heading.split()[:2] == ["NAME", "STATE"]
    assert row.split()[:3] == [guest.name, "running", os.uname().release]


def test_logs_has_the_kernels_messages_and_the_console(guest):
    guest.sh("echo for the kernel >/dev/kmsg; echo for the console >/dev/hvc0")
    guest.await_log("for the kernel")
    guest.await_log("for the console")
    log = guest.log()
    assert "Linux version" in log.splitlines()[0]
    assert log.count("for the kernel") == log.count("for the console") == 1


@pytest.fixture
def plain_shell(guest):
    """This machine's own start-up file can take minutes in an emulator."""
    guest.sh("rm -f /root/.bashrc")


def test_console_on_a_terminal_starts_a_shell_and_detaches(guest, plain_shell):
    with Terminal() as terminal:
        modes = terminal.modes()
        with Background("console", guest.name, **terminal.as_controlling()) as console:
            terminal.expect(b"Ctrl-]")
            terminal.type(b"echo $((6 * 7))-$(hostname)\n")
            terminal.expect(f"42-{guest.name}".encode())
            terminal.type(b"\x1d")
            assert console.finish().status == 0
        assert terminal.modes() == modes
    guest.check_alive()


def test_console_detaches_at_the_end_of_its_input(guest, plain_shell):
    with Background("console", guest.name) as console:
        console.stdin.write(b"echo $((6 * 9))-piped\n")
        console.expect(b"54-piped")
        assert console.finish().status == 0


def test_a_running_guests_name_and_cpus_are_refused(guest):
    cpu = guest.info()["cpus"][0]
    run("--name", guest.name, "true").check_refusal(FAILED, "taken", f"rm -f {guest.name}")
    run("--cpuset", str(cpu), "true").check_refusal(FAILED, f"CPU {cpu}", f"guest {guest.name}")
    cokern("rm", guest.name).check_refusal(FAILED, "running", "-f")
    guest.check_alive()


@pytest.mark.parametrize("verb", ["inspect", "logs", "console", "stop", "kill", "wait", "rm"])
def test_an_unknown_name(verb):
    cokern(verb, "absent").check_refusal(FAILED, "absent", "ls -a")


def test_a_detached_command_leaves_its_status_and_output_until_rm(before):
    script = "echo to stdout; echo to stderr >&2; exit 3"
    with detached("job", "--", "sh", "-c", script) as job:
        info = job.await_end()
        assert not before.missing("folders")
        assert (info["state"], info["exit_code"]) == ("exited", 3)
        assert info["reason"] == "its command exited with status 3"
        assert info in listed("-a") and info not in listed()
        assert {"to stdout", "to stderr"} <= set(job.log().splitlines())
        assert cokern("logs", "-f", "job").output() == job.log()
        job.exec("true").check_refusal(FAILED, "not running", "status 3")
        run("--name", "job", "true").check_refusal(FAILED, "taken")

        assert cokern("rm", "job").output() == "job"
        assert not before.missing()
        job.exec("true").check_refusal(FAILED, "no guest")


def test_stop_lets_the_command_end_by_itself(before):
    script = "trap 'echo tidied; exit 5' TERM; echo listening; while :; do sleep 0.1; done"
    with detached("polite", "-e", "A=run", "-w", "/made/up", "--", "sh", "-c", script) as polite:
        assert polite.sh("echo $A $PWD") == "run /made/up"
        polite.await_log("\nlistening\n")
        assert cokern("stop", "-t", "100", "polite").output() == "polite"
        assert not before.missing("folders")
        info = polite.await_end()
        assert (info["state"], info["reason"], info["exit_code"]) == ("exited", "stopped", 5)
        assert "tidied" in polite.log()


def test_a_detached_command_that_cannot_start_fails_the_run():
    with named("typo") as typo:
        result = run("-d", "--name", "typo", "no-such-program")
        assert (result.status, result.stdout) == (127, b"")
        assert "no-such-program" in result.error
        assert typo.info()["exit_code"] == 127
