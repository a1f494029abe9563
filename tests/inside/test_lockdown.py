"""Lockdown lasts until a reboot, so this comes last in its lab."""

from support import host
from support.guests import run
from support.programs import FAILED, cokern, execute


def test_lockdown_is_named_with_its_cure():
    if host.MODULE.exists():
        execute("rmmod", "cokern").output()
    execute("mount", "-t", "securityfs", "securityfs", "/sys/kernel/security").output()
    host.write("/sys/kernel/security/lockdown", "integrity")
    run("true").check_refusal(FAILED, "locked down", "Secure Boot", "mokutil")
    assert not host.MODULE.exists()
    check = cokern("check")
    assert check.status == 1 and b"Guests: no" in check.stdout and b"lockdown=" in check.stdout
