"""Kernels that are not installed: loose files and build trees, made from Debian's."""

import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from support.guests import run
from support.programs import BUILD, DEADLINE, FAILED, Background, execute, release
from support.terminal import Terminal

RELEASE = release("6.1")
MODULES = Path("/lib/modules") / RELEASE
DRIVERS = ["virtio_console", "vmw_vsock_virtio_transport", "virtiofs", "overlay", "virtio_rng"]
COMPILE_DEADLINE = 1200


def link_entries(source, target, but=()):
    target.mkdir(parents=True, exist_ok=True)
    for entry in source.iterdir():
        if entry.name not in but:
            (target / entry.name).symlink_to(entry.resolve())


def mark_as_rebuilt(image):
    """Changes the build number in its header, so that no prebuilt module matches."""
    with open(image, "r+b") as file:
        file.seek(file.read(32 << 10).index(b" #1 SMP"))
        file.write(b" #2")


@pytest.fixture
def loose(tmp_path):
    """An image with its configuration beside it, and modules with no headers."""
    shutil.copy(f"/boot/vmlinuz-{RELEASE}", tmp_path / "my kernel")
    shutil.copy(f"/boot/config-{RELEASE}", tmp_path)
    # Not links into /lib/modules, which these very modules cover in the guest.
    unpacked = BUILD / "lib/cokern/lab/lib/modules" / RELEASE
    link_entries(unpacked, tmp_path / "lib/modules" / RELEASE, but=("build", "source"))
    return ["--kernel", tmp_path / "my kernel", "--modules", tmp_path / "lib/modules" / RELEASE]


@pytest.fixture
def tree():
    """What `make bzImage modules` leaves. It is beside the headers, whose paths are relative."""
    headers = (MODULES / "build").resolve()
    with tempfile.TemporaryDirectory(dir=headers.parent) as name:
        top = Path(name)
        link_entries(headers, top, but=["arch"])
        link_entries(headers / "arch/x86", top / "arch/x86")
        (top / "arch/x86/boot").mkdir()
        shutil.copy(f"/boot/vmlinuz-{RELEASE}", top / "arch/x86/boot/bzImage")
        for index in ("modules.builtin", "modules.builtin.modinfo"):
            shutil.copy(MODULES / index, top)

        needed = execute("modprobe", "-S", RELEASE, "--show-depends", "-a", *DRIVERS).output()
        files = {line.split()[1] for line in needed.splitlines() if line.startswith("insmod")}
        built = {Path(file.partition("/kernel/")[2]): file for file in sorted(files)}
        for place, file in built.items():
            (top / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, top / place)
        (top / "modules.order").write_text("".join(f"{place}\n" for place in built))
        yield top


@pytest.mark.slow
def test_a_loose_image_boots_with_its_modules(loose):
    script = "modprobe dummy && uname -r"
    assert run(*loose, "--", "sh", "-c", script).output() == RELEASE


def addresses(*options):
    """Of the kernel's code, and of its map of all RAM."""
    script = "grep -m1 ' _text$' /proc/kallsyms; readelf -lW /proc/kcore | grep LOAD"
    text, *loads = map(str.split, run(*options, "--", "sh", "-c", script).output().splitlines())
    maps = [int(words[2], 16) - int(words[3], 16) for words in loads]
    return int(text[0], 16), min(it for it in maps if it > 0)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["6.1", "6.12"])
def test_a_kernel_is_at_random_addresses_unless_it_is_asked_not_to_be(kernel):
    linked = 0xFFFFFFFF81000000, 0xFFFF888000000000
    assert addresses("--kernel", kernel, "--append", "nokaslr") == linked
    boots = [addresses("--kernel", kernel) for _ in range(3)]
    for fixed, seen in zip(linked, zip(*boots, strict=True), strict=True):
        assert len({fixed, *seen}) >= 3


@pytest.mark.slow
def test_without_its_unpacker_a_kernel_unpacks_itself(tmp_path):
    link_entries(Path("/usr/bin"), tmp_path / "bin", but=["xz"])
    path = f"{BUILD}/bin:{tmp_path}/bin:/usr/sbin"
    env = os.environ | {"COKERN_CACHE": str(tmp_path / "cache"), "PATH": path}
    assert run("--kernel", "6.1", "uname", "-r", env=env).output() == RELEASE
    assert not list(tmp_path.glob("cache/v1/unpacked-*/vmlinux"))


def test_a_damaged_kernel_is_refused(loose, tmp_path):
    with open(tmp_path / "my kernel", "r+b") as file:
        file.seek(64 << 10)
        file.write(bytes(4096))
    run(*loose, "true").check_refusal(FAILED, "cannot unpack", "my kernel")


def test_a_kernel_without_headers_is_told_the_cure(loose, tmp_path):
    mark_as_rebuilt(tmp_path / "my kernel")
    run(*loose, "true").check_refusal(FAILED, "headers", f"install linux-headers-{RELEASE}")


def test_each_missing_option_is_named(loose, tmp_path):
    config = tmp_path / f"config-{RELEASE}"
    missing = ["CONFIG_VIRTIO_FS", "CONFIG_X86_MPPARSE"]
    lines = config.read_text().splitlines(keepends=True)
    config.write_text("".join(line for line in lines if line.partition("=")[0] not in missing))
    run(*loose, "true").check_refusal(FAILED, *missing)


def test_another_kernels_modules_are_refused(loose):
    other = f"/lib/modules/{release('6.12')}"
    run(*loose, "--modules", other, "true").check_refusal(FAILED, other, RELEASE)


@pytest.mark.slow
def test_a_build_tree_boots_and_its_module_is_built_once(tree, tmp_path):
    mark_as_rebuilt(tree / "arch/x86/boot/bzImage")
    cache = tmp_path / "cache"

    def boot(kernel):
        env = os.environ | {"COKERN_CACHE": str(cache)}
        result = run("--kernel", kernel, "uname", "-r", env=env, timeout=COMPILE_DEADLINE)
        assert result.output() == RELEASE
        (module,) = cache.glob("v1/module-*/cokern_guest.ko")
        return module, module.stat().st_mtime_ns

    with Terminal() as terminal:
        screen = terminal.as_controlling()
        env = os.environ | {"COKERN_CACHE": str(cache), "TERM": "vt100"}
        with Background("run", "--kernel", tree, "true", env=env, **screen) as impatient:
            terminal.expect(b"building cokern_guest.ko")
            terminal.type(b"\x03")
            assert impatient.wait(DEADLINE) == -signal.SIGINT
    assert boot(tree) == boot(tree / "arch/x86/boot/bzImage")
