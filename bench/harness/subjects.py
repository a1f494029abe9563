"""The ways to give a program one CPU, 512 MiB and the site's kernel."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from . import userland
from .site import INSIDE, BenchError, Command, Site

ALONE, GUEST, GUARDED, KVM, XEN = SUBJECTS = ("alone", "guest", "guarded", "kvm", "xen")
# In qemu/profile.c's terms. It cannot tell Xen's parts from each other.
GUEST_PLACES = {ALONE: None, GUEST: "1", GUARDED: "2", KVM: "2"}
DRIVERS = {
    KVM: ("virtio_pci", "virtio_console", "virtio_net", "virtio_blk"),
    XEN: ("xen-netfront", "xen-blkfront"),
}
FAILED = "its run failed"

Sampled = TypeVar("Sampled")


def each(
    site: Site,
    chosen: Sequence[str],
    sample: Callable[[str], Sampled],
    excused: Mapping[str, str] | None = None,
) -> tuple[dict[str, Sampled], dict[str, str]]:
    """What `sample` gives for each subject that can be measured, and why the others cannot."""
    reasons = {name: "it was not asked for" for name in SUBJECTS if name not in chosen}
    if not site.is_lab:
        reasons[XEN] = "it would take a reboot"
    if not site.is_lab and not os.path.exists("/dev/kvm"):
        reasons[KVM] = "this machine has no /dev/kvm"
    if not site.can_guard():
        reasons[GUARDED] = "this machine cannot run the guard; see `cokern check`"
    reasons |= excused or {}
    results = {}
    for name in [name for name in SUBJECTS if name not in reasons]:
        try:
            results[name] = sample(name)
        except BenchError as error:
            print(f"bench: {error}", file=sys.stderr)
            reasons[name] = FAILED
    return results, reasons


def run(
    site: Site,
    subject: str,
    script: str,
    arguments: Command,
    contents: userland.Contents,
    **machine: Any,
) -> str:
    """Runs one of the scripts in ../inside, whose first argument is the subject."""
    print(f"bench: {site.folder.name}: {subject}", file=sys.stderr)
    site = site.within(subject)
    if subject == KVM:
        machine["qemu"] = [*machine.get("qemu", ()), "-plugin", site.program("inject_once.so")]
    if subject == XEN:
        machine["lab"] = [f"--xen={site.program('peers/xen')}"]
    # cokern's guests load their own.
    drivers = [*DRIVERS[subject], *contents.modules] if subject in DRIVERS else []
    with userland.packed(site, contents, drivers):
        command = ["env", f"PROGRAMS={site.program('')}", INSIDE / script, subject, *arguments]
        return site.run(command, **machine)
