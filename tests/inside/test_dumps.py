"""dump and --keep-crashed. What drgn makes of a core is for tests/outside/test_debugger.py."""

import os
import re

from support import host
from support.guests import listed, named, run
from support.programs import FAILED, cokern, execute


def test_a_crashed_guests_ram_is_kept_until_it_is_removed(tmp_path, before):
    core = tmp_path / "core"
    with named("wreck") as guest:
        script = "echo c >/proc/sysrq-trigger"
        crash = run("--name", "wreck", "--keep-crashed", "--", "sh", "-c", script)
        assert crash.status == FAILED and "cokern dump wreck" in crash.error.splitlines()[-1]
        cokern("stop", "wreck").output()
        assert "Kernel panic" in cokern("logs", "-f", "wreck").output()
        info = guest.await_end()
        assert (info["state"], info["memory_kept"]) == ("crashed", True)
        assert info not in listed() and host.online_cpus() == before.exact["online CPUs"]

        cokern("dump", "wreck", tmp_path).check_refusal(FAILED, "not a plain file")
        cokern("dump", "wreck", "/absent/core").check_refusal(FAILED, "/absent/core")
        done = cokern("dump", "wreck", core)
        assert (done.output(), done.stderr) == ("", b"")
        headers = execute("readelf", "--segments", "--wide", core).output()
        loads = re.findall(r"LOAD +\S+ +\S+ +(\S+) +(\S+)", headers)[1:]
        extents = [{"start": int(start, 16), "size": int(size, 16)} for start, size in loads]
        assert "CORE" in headers and extents == info["extents"]
        with open(core, "rb") as file:
            assert f"OSRELEASE={os.uname().release}".encode() in file.read(8192)
        assert core.stat().st_mode & 0o777 == 0o600
        assert core.stat().st_blocks * 512 < info["memory"]
        core.unlink()

        execute("kill", "-9", str(info["supervisor_pid"])).output()
        assert (guest.info()["reason"], guest.info()["memory_kept"]) == (info["reason"], False)
        cokern("dump", "wreck", core).check_refusal(FAILED, "--keep-crashed")
        assert not list(tmp_path.iterdir())
