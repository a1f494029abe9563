"""up and down."""

import contextlib
import signal

import pytest

from support import host
from support.guests import Guest, listed, named
from support.programs import BUILD, FAILED, USAGE, Background, cokern, wait_until

PAIR = """\
[guests.web]
memory = "256M"
link = ["db"]
shm = ["ring:ro"]
volume = ["./my data:/data"]
env = { GREETING = "two words; $HOME" }
command = ["sh", "-c", "trap 'ping -qc 1 db.link && echo linked >/data/end; exit' TERM; \
echo $GREETING >/data/start; while :; do sleep 0.2; done"]

[guests.db]
memory = "256M"
link = "web"

[shm.ring]
size = "1M"
"""
PAYLOAD = f'payload = "{BUILD}/test/test-payload"'
IDLE = f'{PAYLOAD}\ncommand = ["idle"]'


@contextlib.contextmanager
def saved(folder, text, **how):
    file = folder / "cokern.toml"
    file.write_text(text, **how)
    try:
        yield file
    finally:
        file.write_text(text)
        cokern("down", "-t", "1", "-f", file)


def regions():
    return cokern("shm", "ls", "-q").output().split()


def test_a_file_from_windows_goes_up_once_and_comes_down_in_order(tmp_path):
    data = tmp_path / "my data"
    data.mkdir()
    text = PAIR.replace('link = "web"\n', "")
    with saved(tmp_path, text, encoding="utf-8-sig", newline="\r\n") as file:
        plan = cokern("up", "--dry-run", "-f", file).output().splitlines()
        assert [line.split(":")[0] for line in plan] == ["region ring", "guest db", "guest web"]
        started = cokern("up", "-f", file, timeout=300).output().splitlines()
        assert started == ["created ring", "started db", "started web"]
        wait_until((data / "start").exists, "its command")
        first = listed()
        again = cokern("up", cwd=tmp_path)
        assert (again.output(), again.stderr, listed()) == ("", b"", first)
        assert host.read(data / "start") == "two words; $HOME"

        removed = cokern("down", cwd=tmp_path).output().splitlines()
        assert removed == ["removed web", "removed db", "removed ring"]
        assert host.read(data / "end") == "linked"
        assert cokern("down", cwd=tmp_path).output() == ""


def test_a_failed_up_undoes_itself_and_nothing_else(tmp_path):
    with saved(tmp_path, f"[guests.old]\n{IDLE}\n") as file:
        cokern("up", "-f", file).output()
        first = listed("-a")
        more = f'[shm.ring]\nsize = "1M"\n[guests.new]\n{IDLE}\nshm = "ring"\n'
        file.write_text(file.read_text() + more + '[guests.last]\nmemory = "999G"\n')
        cokern("up", "-f", file).check_refusal(FAILED, "cokern.toml:11: cannot lend 999G")
        assert (listed("-a"), regions()) == (first, [])


def test_up_starts_what_has_ended_but_not_a_job_that_is_done(tmp_path):
    text = f'[guests.job]\n{PAYLOAD}\ncommand = ["sleep", 0]\n[guests.server]\n{IDLE}\n'
    with saved(tmp_path, text) as file:
        cokern("up", "-f", file).output()
        Guest("job").await_end()
        cokern("kill", "server").output()
        assert cokern("up", "-f", file).output() == "started server"
        file.write_text(text + 'memory = "32M"\n')
        changed = cokern("up", "-f", file)
        assert changed.output() == "" and "server was started with other settings" in changed.error


def test_a_guest_belongs_to_the_file_that_started_it(tmp_path):
    text = f"[guests.db]\n{IDLE}\n"
    (other := tmp_path / "other.toml").write_text(text)
    with saved(tmp_path, text) as file, named("db") as guest:
        cokern("up", "-f", file).output()
        cokern("up", "-f", other).check_refusal(FAILED, "other.toml:1:", "not from this file")
        assert cokern("down", "-f", other).output() == ""
        assert guest.info()["state"] == "running"
        file.write_text("[[[ spoilt")
        down = cokern("down", "-f", file)
        assert (down.status, down.stdout) == (FAILED, b"removed db\n")


def test_two_at_once_start_each_guest_once(tmp_path):
    with (
        saved(tmp_path, f"[guests.a]\n{IDLE}\n[guests.b]\n{IDLE}\n") as file,
        Background("up", "-f", file) as one,
        Background("up", "-f", file) as other,
    ):
        assert sorted(up.finish().output() for up in (one, other)) == ["", "started a\nstarted b"]


def test_mistakes_have_their_lines(tmp_path):
    cokern("up", cwd=tmp_path).check_refusal(FAILED, "cokern.toml", "-f")
    for line, status, *phrases in [
        ('memroy = "1G"', USAGE, 'did you mean "memory"?'),
        ('cpus = "many"', USAGE, "whole CPUs"),
        ('kernel = "2.6"', FAILED, "not installed"),
        ('volume = "missing:/a"', FAILED, str(tmp_path / "missing")),
        ('link = "absent"', FAILED, "no guest has that name"),
    ]:
        (tmp_path / "cokern.toml").write_text(f"# one\n[guests.a]\n{line}\n")
        cokern("up", cwd=tmp_path).check_refusal(status, "cokern.toml:3: ", *phrases)


@pytest.mark.slow
def test_guests_may_each_ask_for_the_link(tmp_path):
    (tmp_path / "my data").mkdir()
    with saved(tmp_path, PAIR, encoding="utf-16") as file:
        cokern("up", "-f", file, timeout=300).output()
        Guest("web").sh("ping -qc 1 db.link")


@pytest.mark.slow
def test_an_interrupted_up_undoes_itself(tmp_path):
    (tmp_path / "my data").mkdir()
    with saved(tmp_path, PAIR) as file, Background("up", "-f", file) as up:
        wait_until(lambda: len(listed()) == 2, "the second guest to begin")
        up.send_signal(signal.SIGINT)
        assert up.finish().status == -signal.SIGINT
        assert (listed("-a"), regions()) == ([], [])
