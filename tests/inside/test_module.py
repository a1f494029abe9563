"""The life of cokern.ko. This comes first in its lab."""

import stat

from support import host
from support.guests import detached
from support.programs import NOBODY, cokern, execute


def test_the_module_loads_on_demand_and_unloads_cleanly(before):
    assert not host.MODULE.exists()
    with detached("first", "--cpus", "2", "--memory", "512M") as guest:
        assert len(host.online_cpus()) == 4
        assert host.uncounted_memory() > before.memory + 512 * host.MIB - host.MEMORY_SLACK

        device = host.DEVICE.stat()
        assert (device.st_uid, stat.S_IMODE(device.st_mode)) == (0, 0o600)
        # Not even a careless udev rule lets a user in.
        host.DEVICE.chmod(0o666)
        refused = execute("sh", "-c", f"exec 3<>{host.DEVICE}", cwd="/", **NOBODY)
        assert refused.status != 0 and "not permitted" in refused.error

        assert "in use" in execute("rmmod", "cokern").error
        guest.check_alive()

        cokern("stop", "-t", "100", guest.name).output()
        info = guest.await_end()
        assert (info["state"], info["reason"], info["exit_code"]) == ("exited", "stopped", 0)
        execute("rmmod", "cokern").output()
    assert not host.DEVICE.exists()
    assert not before.missing()
    for cpu in range(6):
        execute("taskset", "-c", str(cpu), "true").output()
