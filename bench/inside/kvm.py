"""A KVM guest, set up at its best."""

import os
import re
import shutil
from pathlib import Path

from shell import (
    ARCHIVE,
    BRIDGE,
    COUNTED,
    DISK,
    GUEST_CPU,
    HOST_CPU,
    HOST_CPUS,
    KERNEL_ARGUMENTS,
    MEMORY_MIB,
    Machine,
    host,
    unpack_kernel,
)

# A kick by port spares KVM the decoding of an instruction.
PCI = "disable-legacy=on,modern-pio-notify=on"
COMMON = [
    "-nodefaults -no-user-config -display none -no-reboot -name kvm,debug-threads=on",
    f"-cpu host,pmu=off -m {MEMORY_MIB} -kernel /run/vmlinux -initrd /run/{ARCHIVE}",
]


def prepare() -> None:
    # Polling would count as work.
    host("modprobe kvm halt_poll_ns=0; modprobe kvm_amd" if COUNTED else ":")
    unpack_kernel()
    shutil.copy(ARCHIVE, "/run")


def qemu(options: list[str], arguments: str) -> list[str]:
    words = " ".join([*COMMON, *options]).split()
    return ["qemu-system-x86_64", *words, "-append", f"{KERNEL_ARGUMENTS} {arguments}"]


def microvm() -> list[str]:
    """It runs only `true`. Without an RTC, Linux would wait over a second for one."""
    machine = "-machine microvm,accel=kvm,rtc=on -bios qboot.rom -serial file:/run/kvm.log"
    return qemu([machine], "console=ttyS0 reboot=t pci=off -- true")


def server(*, net: bool, disk: bool) -> list[str]:
    options = [
        "-machine q35,accel=kvm,sata=off,smbus=off,i8042=off,vmport=off,smm=off -bios qboot.rom",
        # The guest idles with no exit.
        "-mem-prealloc -overcommit cpu-pm=on -serial file:/run/kvm.log",
        "-device virtio-serial-pci,max_ports=2 -chardev stdio,id=shell,signal=off",
        "-device virtserialport,chardev=shell",
    ]
    if net:
        options += [
            "-netdev tap,id=net,ifname=kvm0,script=no,downscript=no,vhost=on",
            f"-device virtio-net-pci,netdev=net,{PCI},rx_queue_size=1024,romfile=",
        ]
    if disk:
        options += [
            "-object iothread,id=io" + ",poll-max-ns=0" * COUNTED,
            f"-blockdev host_device,node-name=disk,filename={DISK},cache.direct=on,aio=io_uring",
            f"-device virtio-blk-pci,drive=disk,iothread=io,{PCI}",
        ]
    return qemu(options, "console=ttyS0 clocksource=tsc")


def place_threads(qemu: int) -> None:
    """The rest of QEMU's threads have inherited the host's CPU."""
    for name in (*Path(f"/proc/{qemu}/task").glob("*/comm"), *Path("/proc").glob("[0-9]*/comm")):
        thread = int(name.parent.name)
        if re.fullmatch(r"CPU \d+/KVM\n", text := name.read_text()):
            os.sched_setaffinity(thread, {GUEST_CPU})
        elif text == f"vhost-{qemu}\n":
            # On a real machine, cokern's is free to use any of them.
            os.sched_setaffinity(thread, {HOST_CPU} if COUNTED else HOST_CPUS)


def start(*, net: bool, disk: bool) -> Machine:
    prepare()
    if net:
        # As cokern sets up its own.
        host(f"""
            modprobe vhost_net
            ip tuntap add kvm0 mode tap vnet_hdr
            tc qdisc replace dev kvm0 root noqueue
            [ ! -d /proc/sys/net/ipv6 ] || echo 1 >/proc/sys/net/ipv6/conf/kvm0/disable_ipv6
            ip link set kvm0 master {BRIDGE} up
        """)
    try:
        machine = Machine(server(net=net, disk=disk))
    except SystemExit:
        host("cat /run/kvm.log >&2")
        raise
    place_threads(machine.process.pid)
    return machine
