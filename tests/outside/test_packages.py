"""`make deb` and `make install`, as someone with no checkout has them."""

import os
import shutil
from pathlib import Path

import pytest

from support.programs import BUILD, cokern, execute, release

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).resolve().parents[2]
CLEAN = (BUILD / "test/clean-debian").resolve()
LAB_TIME = 3000


def package(name):
    (file,) = (BUILD / "deb").glob(f"{name}_*.deb")
    return file


def run_a_guest_without_the_checkout(program, folder):
    """Both the checkout and what set-up has fetched are covered."""
    fetched = (BUILD / "lib/cokern/lab").resolve().parent
    hide = 'for place in "$0" "$1"; do mount -t tmpfs none "$place"; done; shift; exec "$@"'
    alone = ["unshare", "--map-root-user", "--mount", "sh", "-ec", hide, CHECKOUT, fetched]
    lab = [program, "lab", "--timeout", "600", "--cpus", "2", "--memory", "1G", "--"]
    guest = ["cokern", "run", "--kernel", "6.1", "--memory", "256M", "--", "uname", "-r"]
    path = {"PATH": "/usr/bin:/bin"}
    return execute(*alone, *lab, *guest, cwd=folder, env=path, timeout=660).output()


def test_make_install_honours_prefix_and_destdir(tmp_path):
    stage, prefix = tmp_path / "a stage", "/opt/50% more"
    make = ["make", "-C", CHECKOUT, "-o", "all", f"DESTDIR={stage}", f"PREFIX={prefix}"]
    execute(*make, "install", timeout=600).output()
    top = Path(f"{stage}{prefix}")
    unit = (top / "lib/systemd/system/cokern.service").read_text()
    assert 'ExecStart="/opt/50%% more/bin/cokern" up --file /etc/cokern/cokern.toml' in unit
    assert run_a_guest_without_the_checkout(top / "bin/cokern", tmp_path) == release("6.1")

    execute(*make, "uninstall").output()
    assert [path for path in stage.rglob("*") if not path.is_dir()] == []


def test_the_lab_works_from_its_package(tmp_path):
    for name in ("cokern", "cokern-lab"):
        execute("dpkg-deb", "-x", package(name), tmp_path / "root").output()
    program = tmp_path / "root/usr/bin/cokern"
    assert run_a_guest_without_the_checkout(program, tmp_path) == release("6.1")
    shutil.rmtree(tmp_path / "root")


def later_version(folder):
    execute("dpkg-deb", "-R", package("cokern"), tree := folder / "tree").output()
    execute("sed", "-i", "/^Version:/s/$/+1/", tree / "DEBIAN/control").output()
    execute("dpkg-deb", "--root-owner-group", "-Znone", "--build", tree, folder).output()


def test_a_clean_debian_installs_upgrades_reboots_and_removes_them(tmp_path):
    for name in ("cokern", "cokern-dkms", "libcokern1", "libcokern-dev"):
        shutil.copy(package(name), tmp_path)
    shutil.copytree(CLEAN / "upgrade", tmp_path / "upgrade")
    os.mkdir(tmp_path / "later")
    later_version(tmp_path / "later")
    overlay = ["-f", "qcow2", "-b", CLEAN / "root.img", "-F", "raw", tmp_path / "disk.qcow2"]
    execute("qemu-img", "create", "-q", *overlay).output()

    for kernel, stage in [("6.1", "install"), ("6.12", "remove")]:
        lab = ["--timeout", str(LAB_TIME), "--kernel", kernel, "--cpus", "3", "--qemu-arg=-drive"]
        lab += ["--qemu-arg=if=virtio,file=disk.qcow2,format=qcow2,cache=unsafe"]
        boot = [CHECKOUT / "tests/packages/boot.sh", stage]
        cokern("lab", *lab, "--", *boot, cwd=tmp_path, timeout=LAB_TIME + 60).output()
        log = (tmp_path / f"{stage}.log").read_text()
        assert log.endswith("all passed\n"), log[-6000:]

    # At the restart, at the shutdown, and at the removal.
    stops = (tmp_path / "notes/stopped").read_text().split()
    assert stops == [release("6.1"), release("6.1"), release("6.12")]
