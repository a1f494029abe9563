"""CPUs go by Linux's numbers. The lab has two sockets of three, and so a gap in its APIC ids."""

from support import host
from support.guests import run
from support.programs import FAILED


def test_cpu_numbers_are_not_apic_ids():
    ids = host.apic_ids(host.read("/proc/cpuinfo"))
    assert ids == [0, 1, 2, 4, 5, 6]
    cpuinfo = run("--cpuset-cpus", "2-4", "cat", "/proc/cpuinfo").output()
    assert sorted(host.apic_ids(cpuinfo)) == ids[2:5]


def test_an_offline_cpu_is_refused_and_never_chosen():
    switch = host.CPUS / "cpu5/online"
    host.write(switch, 0)
    try:
        run("--cpuset-cpus", "4-5", "true").check_refusal(FAILED, "CPU 5", "offline", str(switch))
        run("--cpus", "5", "true").check_refusal(FAILED, "5 CPUs")
        assert "1-4" in run("--dry-run", "--cpus", "4").output()
        assert host.online_cpus() == set(range(5))
    finally:
        host.write(switch, 1)
