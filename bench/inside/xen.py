"""A paravirtual domU, in a lab whose kernel is dom0."""

import os
import shutil
from pathlib import Path

from shell import (
    ARCHIVE,
    BRIDGE,
    DISK,
    GUEST_CPU,
    KERNEL_ARGUMENTS,
    MEMORY_MIB,
    Machine,
    host,
    unpack_kernel,
)

TOOLS = "/usr/lib/xen-4.17/bin"
CONFIG = "/run/domu.cfg"
HOTPLUG = Path(__file__).with_name("xen-hotplug.sh")


def prepare() -> None:
    unpack_kernel()
    shutil.copy(ARCHIVE, "/run")
    shutil.copy(HOTPLUG, "/run/hotplug")
    # The last line reads what xl will run: it would time out while the lab waits for a file.
    host(f"""
        tar -C / -xm --keep-directory-symlink -f "$PROGRAMS/peers/xen-tools.tar"
        modprobe -a xenfs xen-evtchn xen-gntdev xen-netback xen-blkback
        mount -t xenfs xenfs /proc/xen
        mkdir -p /run/xen /run/xenstored /var/lib/xen /var/lib/xenstored /var/log/xen /run/lock
        mkdir -p /etc/xen; echo 'autoballoon="off"' >/etc/xen/xl.conf
        {TOOLS}/xenstored --pid-file /run/xenstored.pid >/dev/null
        {TOOLS}/xen-init-dom0 >/dev/null
        {TOOLS}/xenconsoled >/dev/null
        ip -V >/dev/null; xenstore-read name >/dev/null; socat -V >/dev/null
    """)


def configure(arguments: str, *, net: bool = False, disk: bool = False) -> None:
    settings = {
        "name": "bench",
        "type": "pv",
        "kernel": "/run/vmlinux",
        "ramdisk": f"/run/{ARCHIVE}",
        "cmdline": f"{KERNEL_ARGUMENTS} console=hvc0 loglevel=1 {arguments}",
        "memory": MEMORY_MIB,
        "cpus": str(GUEST_CPU),
        "on_reboot": "destroy",
        "vif": [f"bridge={BRIDGE},script=/run/hotplug"] * net,
        "disk": [f"format=raw,vdev=xvda,backendtype=phy,script=/run/hotplug,target={DISK}"] * disk,
    }
    Path(CONFIG).write_text("".join(f"{key} = {value!r}\n" for key, value in settings.items()))


def one_shot() -> list[str]:
    """It has no device, and runs only `true`."""
    configure("-- true")
    return [f"{TOOLS}/xl", "create", "--quiet", "-F", CONFIG]


class Domain(Machine):
    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        host(f"{TOOLS}/xl destroy bench")


def start(*, net: bool, disk: bool) -> Machine:
    prepare()
    configure("", net=net, disk=disk)
    os.environ["BRIDGE"] = BRIDGE
    host(f"{TOOLS}/xl create --quiet -e -p {CONFIG}")
    console = f"/local/domain/$({TOOLS}/xl domid bench)/console/tty"
    attach = f'until tty=$(xenstore-read {console}) && [ -e "$tty" ]; do sleep 0.1; done'
    unpause = f"{TOOLS}/xl unpause bench"
    return Domain(["sh", "-ec", f'{attach}; {unpause}; exec socat - "$tty,rawer"'])
