"""Commands behave as under `docker exec`."""

import os
import random
import signal
import time

import pytest

from support.host import MIB
from support.programs import EVERY_BYTE, FAILED, execute, wait_until
from support.terminal import Terminal


def test_arguments_arrive_as_they_were_given(guest):
    arguments = [b"", b"two words", b" ", b"\xff\xfe", "é".encode(), b"$HOME;*", b"a\nb", b"--help"]
    arguments.append(b"x" * 100_000)
    result = guest.exec("printf", r"%s\0", *arguments)
    assert (result.status, result.stdout.split(b"\0")[:-1]) == (0, arguments)


def test_only_the_variables_asked_for_are_passed(guest):
    flags = ["-e", "A=b=c d", "-e", "EMPTY=", "-e", b"RAW=\xff", "-e", "INHERITED"]
    own = os.environ | {"INHERITED": "yes", "PRIVATE": "no"}
    variables = set(guest.exec("env", "-0", flags=flags, env=own).stdout.split(b"\0"))
    assert {b"A=b=c d", b"EMPTY=", b"RAW=\xff", b"INHERITED=yes"} <= variables
    assert b"PRIVATE=no" not in variables


def test_the_working_folder(guest):
    assert guest.exec("pwd").output() == "/"
    assert guest.exec("pwd", flags=["-w", "/usr/share"]).output() == "/usr/share"
    guest.exec("pwd", flags=["-w", "/no/such"]).check_refusal(FAILED, "/no/such", "directory")


def test_stdin_is_passed_only_with_i(guest):
    assert guest.exec("cat", flags=["-i"], input=EVERY_BYTE).stdout == EVERY_BYTE
    assert guest.exec("cat", input=b"unread").output() == ""


def test_stdout_and_stderr_are_separate_and_binary(guest):
    script = "cat >/tmp/bytes; head -c 256 /tmp/bytes; tail -c 256 /tmp/bytes >&2"
    result = guest.exec("sh", "-c", script, flags=["-i"], input=EVERY_BYTE + EVERY_BYTE[::-1])
    assert (result.status, result.stdout, result.stderr) == (0, EVERY_BYTE, EVERY_BYTE[::-1])


@pytest.mark.parametrize(
    ("script", "status"), [("exit 1", 1), ("exit 255", 255), ("kill -KILL $$", 137)]
)
def test_the_status_is_the_commands(guest, script, status):
    result = guest.exec("sh", "-c", script)
    assert (result.status, result.stdout, result.stderr) == (status, b"", b"")


@pytest.mark.parametrize(
    ("program", "status"), [("no-such-program", 127), ("/etc/passwd", 126), ("/etc", 126)]
)
def test_a_program_that_cannot_run(guest, program, status):
    guest.exec(program).check_refusal(status, program)


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "USR1"])
def test_signals_reach_the_command(guest, name):
    script = f"trap 'echo caught; exit 9' {name}; echo ready; while :; do sleep 0.1; done"
    with guest.begin("sh", "-c", script) as command:
        command.expect(b"ready\n")
        command.send_signal(signal.Signals[f"SIG{name}"])
        result = command.finish()
    assert (result.status, result.stdout) == (9, b"caught\n")


def test_a_command_ends_when_its_client_is_killed(guest):
    with guest.begin("sh", "-c", "echo $$; exec sleep 9999") as command:
        pid = int(command.expect(b"\n"))
    wait_until(lambda: guest.exec("test", "-d", f"/proc/{pid}").status == 1, "the command to end")


def test_a_command_ends_when_nobody_reads_its_output(guest):
    with guest.begin("yes") as command:
        command.expect(b"y\n")
        command.stdout.close()
        assert command.finish().status == 128 + signal.SIGPIPE


def test_a_terminal_resizes_interrupts_and_is_restored(guest):
    script = "trap 'stty size' WINCH; trap 'exit 7' INT; stty size; while :; do sleep 0.1; done"
    with Terminal(31, 97) as terminal:
        modes = terminal.modes()
        with guest.begin("sh", "-c", script, flags=["-it"], **terminal.as_controlling()) as command:
            terminal.expect(b"31 97\r\n")
            terminal.resize(50, 132)
            terminal.expect(b"50 132\r\n")
            terminal.type(b"\x03")
            assert command.finish().status == 7
        assert terminal.modes() == modes


def test_there_is_a_terminal_only_with_t(guest):
    assert guest.exec("test", "-t", "1").status == 1
    assert guest.exec("test", "-t", "1", flags=["-t"]).status == 0


def test_100_mb_pass_intact_each_way(guest, tmp_path):
    sent, received = tmp_path / "sent", tmp_path / "received"
    # No buffer has this odd size, so a piece that is lost, repeated or moved shows.
    sent.write_bytes(random.Random(1).randbytes(MIB + 1) * 100)
    with (
        open(sent, "rb") as source,
        open(received, "wb") as sink,
        guest.begin("cat", flags=["-i"], stdin=source, stdout=sink) as command,
    ):
        assert command.finish().status == 0
    execute("cmp", sent, received).output()
    sent.unlink()
    received.unlink()


def test_sessions_run_side_by_side(guest):
    with guest.begin("cat", flags=["-i"]) as first, guest.begin("cat", flags=["-i"]) as second:
        for command, word in [(first, b"one\n"), (second, b"two\n"), (first, b"three\n")]:
            command.stdin.write(word)
            assert command.expect(b"\n") == word


def test_the_clock_is_the_hosts(guest):
    earliest = time.time()
    told = float(guest.sh("date +%s.%N"))
    assert earliest - 5 < told < time.time() + 5


def test_the_host_name_is_the_guests_name_and_resolves(guest):
    assert guest.sh("hostname; cat /etc/hostname").split() == [guest.name] * 2
    assert guest.name in guest.sh(f"getent hosts {guest.name}")


def test_the_hosts_files_are_seen_and_never_changed(guest, tmp_path):
    for name in ("changed", "removed"):
        (tmp_path / name).write_text("host")
    script = f"cd {tmp_path}; echo guest >>changed; rm removed; touch made; cat changed; ls"
    assert guest.sh(script).split() == ["hostguest", "changed", "made"]
    kept = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert kept == {"changed": "host", "removed": "host"}
