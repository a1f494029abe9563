"""restart and --restart."""

import json
import os
import re
from pathlib import Path

import pytest

from support import host, network
from support.guests import detached, named, run
from support.programs import BUILD, FAILED, KILLED, USAGE, Background, cokern, execute, wait_until
from support.regions import region

PANIC = "echo c >/proc/sysrq-trigger"


def await_run(guest, restarts):
    """exec itself waits for the boot."""
    wait_until(lambda: guest.info()["restarts"] == restarts, f"restart {restarts}")
    guest.check_alive()
    return guest.info()


def descriptors(info):
    return len(os.listdir(f"/proc/{info['supervisor_pid']}/fd"))


def test_a_guest_comes_back_with_all_that_it_had(neighbour, tmp_path):
    disk = tmp_path / "disk.img"
    execute("truncate", "-s", "1M", disk).output()
    options = ["--restart", "on-failure", "--disk", disk.name, "--net", "nat", "-p", "8080:80"]
    options += ["--link", neighbour.name, "--shm", "notes", "-e", "GIVEN"]
    with network.restored(), region("notes", "1M"), named("phoenix") as guest:
        caller = {"cwd": tmp_path, "env": os.environ | {"GIVEN": "once"}}
        run("-d", "--name", "phoenix", *options, **caller).output()
        first = guest.info()
        guest.sh("printf kept | dd of=/dev/vda conv=fsync status=none")

        def check(restarts, reason):
            info = await_run(guest, restarts)
            for key in ("address", "link_address", "ports", "links", "cpus", "created"):
                assert info[key] == first[key], key
            assert reason in info["last_reason"]
            script = "head -c 4 /dev/vda; echo $GIVEN; test -c /dev/cokern/notes\n"
            script += "for peer in host neighbour.link; do ping -qc 1 $peer >&2; done"
            assert guest.sh(script) == "keptonce"
            return info

        guest.exec("sh", "-c", PANIC).check_refusal(FAILED, "crashed", "Kernel panic")
        assert descriptors(check(1, "Kernel panic")) <= descriptors(first) + 1
        assert cokern("restart", "phoenix", cwd="/").output() == "phoenix"
        check(2, "stopped")
        assert guest.log().count("Linux version") == 3
        usage = json.loads(cokern("stats", "--json", "phoenix").output())
        assert min(usage[key] for key in ("disk_read", "network_sent", "network_received")) > 0

        cokern("kill", "phoenix").output()
        assert (guest.info()["exit_code"], guest.info()["restarts"]) == (KILLED, 2)


def test_a_payload_that_keeps_failing_waits_longer_each_time_until_its_limit():
    options = ["--restart", "on-failure:3", "--payload", BUILD / "test/test-payload"]
    with named("loop") as guest:
        cokern("run", "-d", "--name", "loop", *options, "--", "echo").output()
        info = guest.await_end()
        assert (info["exit_code"], info["restarts"], info["restarting"]) == (42, 3, False)
        assert re.findall(r"restarting in (\d+) s", guest.log()) == ["1", "2", "4"]


def test_a_guest_that_waits_to_restart_keeps_its_claims_and_can_be_stopped():
    options = ["--restart", "always", "--shm", "notes", "--payload", BUILD / "test/test-payload"]
    with region("notes", "1M"), named("loop") as guest:
        cokern("run", "-d", "--name", "loop", *options, "--", "sleep", "0").output()
        guest.await_log("restarting in 8 s")
        info = guest.info()
        assert (info["state"], info["restarting"]) == ("running", True)
        assert re.search(r"loop +restarting .* status 0", cokern("ls").output())
        run("--cpuset", str(info["cpus"][0]), "true").check_refusal(FAILED, "guest loop")
        cokern("shm", "rm", "notes").check_refusal(FAILED, "stop loop")
        cokern("stop", "loop").output()
        assert (guest.info()["state"], guest.info()["restarting"]) == ("exited", False)


def test_each_restarted_guest_stays_in_its_own_cgroup():
    unit = Path("/sys/fs/cgroup/unit")
    unit.mkdir()
    idle = ["--payload", BUILD / "test/test-payload", "--", "idle"]
    with named("served") as served, named("loose") as loose:
        join = {"preexec_fn": lambda: host.write(unit / "cgroup.procs", 0)}
        cokern("run", "-d", "--name", "served", *idle, **join).output()
        cokern("run", "-d", "--name", "loose", *idle).output()
        cokern("stop", "loose").output()
        cokern("restart", "served", "loose").output()
        pids = [guest.info()["supervisor_pid"] for guest in (served, loose)]
        assert [host.read(f"/proc/{pid}/cgroup") for pid in pids] == ["0::/unit", "0::/"]
    unit.rmdir()


def test_refusals():
    run("--restart", "always", "true").check_refusal(USAGE, "add -d")
    run("-d", "--restart", "yes").check_refusal(USAGE, "on-failure")
    cokern("restart", "absent").check_refusal(FAILED, "no guest")


@pytest.mark.slow
def test_a_reboot_comes_back_and_a_power_off_does_not():
    with detached("server", "--restart", "on-failure") as guest:
        first = guest.info()
        for restarts in (1, 2, 3):
            guest.exec("busybox", "reboot", "-f")
            info = await_run(guest, restarts)
            assert info["last_reason"] == "rebooted" and info["cid"] != first["cid"]
            assert descriptors(info) <= descriptors(first) + 1
        guest.exec("busybox", "poweroff", "-f")
        assert guest.await_end()["reason"] == "powered off"


@pytest.mark.slow
def test_either_end_of_a_link_restarts_without_the_other():
    with detached("db") as db, detached("web", "--link", "db") as web:
        cokern("stop", "db", "web").output()
        assert cokern("restart", "web", "db", timeout=300).output().split() == ["web", "db"]
        web.sh("ping -qc 1 db.link")
        db.sh("ping -qc 1 web.link")


@pytest.mark.slow
def test_a_restart_that_cannot_work_leaves_the_guest_running(tmp_path):
    folder = tmp_path / "shared"
    folder.mkdir()
    with detached("old", "-v", f"{folder}:/shared") as guest:
        folder.rmdir()
        cokern("restart", "old").check_refusal(FAILED, str(folder))
        guest.check_alive()
        assert guest.info()["restarts"] == 0


@pytest.mark.slow
def test_a_first_boot_that_fails_is_not_tried_again():
    with named("typo") as guest:
        assert run("-d", "--name", "typo", "--restart", "always", "no-such-program").status == 127
        assert (guest.info()["state"], guest.info()["restarts"]) == ("exited", 0)


@pytest.mark.slow
def test_a_foreground_guest_cannot_restart():
    script = "echo up; exec sleep 999"
    with Background("run", "--name", "near", "-m", "256M", "--", "sh", "-c", script) as near:
        near.expect(b"up")
        cokern("restart", "near").check_refusal(FAILED, "foreground", "-d")
        near.terminate()
        near.finish()
    assert not (host.STATE / "near").exists()
