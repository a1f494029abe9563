"""Which tests share a lab, and what machine that lab is."""

from dataclasses import dataclass
from pathlib import Path

TESTS = Path(__file__).resolve().parent


@dataclass
class Group:
    name: str
    files: str
    # The options of its lab, or None for tests that start their own.
    lab: str | None = "--memory 2G"
    marks: str = "not slow"
    timeout: int = 2400
    # It starts two labs itself.
    runs_alone: bool = False

    def command(self, pytest_arguments):
        folder = TESTS / ("outside" if self.lab is None else "inside")
        files = [folder / f"test_{name}.py" for name in self.files.split()]
        pytest = ["env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", "/usr/bin/python3", "-m", "pytest"]
        pytest += ["-v", "--no-header", "--tb=short", "--durations=5", "--junitxml=report.xml"]
        pytest += ["-m", self.marks, *files, *pytest_arguments]
        if self.lab is None:
            return pytest
        lab = ["cokern", "lab", "--timeout", str(self.timeout), *self.lab.split()]
        return [*lab, "--", "env", f"COKERN_TEST_LAB={self.lab}", *pytest]


def smoke(kernel, firmware, apic, vendor, rest=""):
    lab = f"--kernel {kernel} --firmware {firmware} --apic {apic} --vendor {vendor} {rest}"
    return Group(f"{kernel}-{firmware}-{apic}-{vendor}", "smoke", f"--memory 3G {lab}")


# Three CPUs a socket leave a gap in the APIC ids.
TWO_SOCKETS = "--memory 2G --numa 2"
SIBLINGS = "--memory 2G --threads 2"
KEYBOARD = "--qemu-arg=-machine --qemu-arg=i8042=on"

# support/pci.py has their addresses. The three NICs are on one cable. Most are on the root bus,
# since QEMU's AMD IOMMU takes a device behind a bridge for another.
PCI_DEVICES = [
    "-drive if=none,id=disk,driver=raw,snapshot=on,"
    "file.driver=null-co,file.size=64M,file.read-zeroes=on",
    *(f"-netdev hubport,id=nic{port},hubid=0" for port in range(3)),
    "-device nvme,addr=b.0,drive=disk,serial=lab",
    "-device e1000e,addr=c.0,netdev=nic0,romfile=",
    "-device e1000e,addr=d.0,netdev=nic1,romfile=",
    "-device pcie-root-port,addr=10.0,id=rp,chassis=1 -device igb,bus=rp,netdev=nic2",
    "-device edu,addr=8.0,dma_mask=0xffffffffffff",
    "-device edu,addr=9.0,multifunction=on -device edu,addr=9.1",
    "-device pci-testdev,addr=a.0",
]
PCI = "--memory 2G " + " ".join(f"--qemu-arg={word}" for word in " ".join(PCI_DEVICES).split())

# The longest come first, so that both cores stay busy to the end.
QUICK = [
    Group("pci", "pci serving", f"{PCI} --iommu --cpus 4"),
    Group("server", "server initrd"),
    Group("disks", "disks"),
    Group("failures", "garbage endings"),
    Group("commands", "exec transport verbs survey"),
    Group("network", "network firewall"),
    Group("lab", "lab examples", lab=None),
    Group("placement", "cores memory kernels lockdown", SIBLINGS),
    Group("daily", "up dumps images restarts", "--memory 2G --cpus 4"),
    Group("volumes", "volumes"),
    Group("links", "links", "--memory 2G --cpus 4"),
    Group("regions", "regions library", "--memory 2G --cpus 4"),
    Group("breaches", "breaches", "--memory 2G --cpus 4"),
    Group("payload", "payload", "--memory 2G --cpus 4"),
    Group("run", "refusals run interruptions"),
    Group("host", "module host cpus nodes", f"{TWO_SOCKETS} {KEYBOARD}"),
]

# With these, `make test` would take more than 20 minutes.
LONG = [
    Group("dask", "dask mpi", "--memory 3G --cpus 4"),
    Group("two-machines", "two_machines", lab=None, runs_alone=True),
    Group("sharing", "sharing", "--memory 6G"),
    Group("guard", "guard", "--memory 2G --cpus 5"),
    Group("disk-failures", "disk_failures bells"),
]

# Every pair of values of any two options is in one of these labs, or is the default lab's.
MATRIX = [
    smoke("6.1", "uefi", "xapic", "intel", "--numa 2"),
    smoke("6.1", "uefi", "x2apic", "amd", "--la57 --threads 2"),
    smoke("6.1", "bios", "xapic", "amd", "--la57 --numa 3 --threads 2"),
    smoke("6.12", "uefi", "xapic", "intel", "--la57"),
    smoke("6.12", "bios", "x2apic", "intel", "--numa 3 --threads 2 --iommu"),
]

SLOW = [
    Group("slow-soak", "soak", "--memory 2G --cpus 3", marks="slow", timeout=7200),
    Group("slow-packages", "packages", lab=None, marks="slow"),
    Group("slow-daily", "up images restarts", "--memory 2G --cpus 4 --kernel 6.1", marks="slow"),
    Group("slow-latency", "latency", "--memory 6G", marks="slow"),
    Group("slow-bench", "bench", "--memory 3G --cpus 3", marks="slow"),
    Group("slow-nodes", "nodes", TWO_SOCKETS, marks="slow"),
    Group("slow-debugger", "debugger", lab=None, marks="slow"),
    Group("slow-placement", "cores memory kernels", SIBLINGS, marks="slow"),
    Group("slow-failures", "garbage endings", marks="slow"),
    Group("slow-interruptions", "interruptions", marks="slow"),
    Group("slow-server", "server initrd", "--memory 3G --kernel 6.1", marks="slow"),
    Group("slow-network", "network firewall", "--memory 2G --kernel 6.1", marks="slow"),
    Group("slow-disks", "disks bells", "--memory 2G --kernel 6.1", marks="slow"),
    Group("slow-disk-failures", "disk_failures", "--memory 2G --kernel 6.1", marks="slow"),
    Group("slow-sharing", "sharing", "--memory 6G", marks="slow"),
    Group("slow-volumes", "volumes", marks="slow"),
    Group("slow-links", "links", "--memory 4G --cpus 10", marks="slow"),
    Group("slow-regions", "regions library", "--memory 6G --kernel 6.1", marks="slow"),
    Group("slow-payload", "payload", "--memory 2G --cpus 3 --kernel 6.1 --icount", marks="slow"),
    Group("slow-guard", "guard", "--memory 3G --kernel 6.1", marks="slow"),
    Group("slow-guard-xapic", "guard breaches", "--memory 2G --cpus 5 --apic xapic"),
    Group("slow-guard-flood", "breaches", "--memory 2G --cpus 3 --icount", marks="slow"),
    Group("slow-pci", "pci", f"{PCI} --iommu --cpus 4", marks="slow"),
    Group("slow-serving", "serving", f"{PCI} --iommu --cpus 4", marks="slow"),
    Group("slow-pci-6.1", "pci serving", f"{PCI} --iommu --cpus 4 --kernel 6.1 --apic xapic"),
    Group("slow-pci-amd", "pci", f"{PCI} --iommu=amd --cpus 4 --apic xapic"),
    Group("slow-lab", "lab examples", lab=None, marks="slow"),
]

EVERY_GROUP = SLOW + MATRIX + LONG + QUICK
CHOICES = {"quick": QUICK, "all": EVERY_GROUP} | {group.name: [group] for group in EVERY_GROUP}
