"""The one root that every kind of guest gets: some of this machine's programs, in an archive."""

import contextlib
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .site import INSIDE, BenchError, Command, Site, output_of

ARCHIVE = "userland.cpio"
SEARCH_PATH = "/usr/bin:/usr/sbin:/bin:/sbin"
UNPACKERS = {".xz": "xz", ".zst": "zstd", ".gz": "gzip"}


@dataclass(frozen=True)
class Contents:
    # With their libraries, and at the paths that they have here.
    programs: Command = ()
    # Where each other file or folder goes.
    files: Mapping[str | Path, Path] = field(default_factory=dict)
    # For a guest that cannot find them by itself.
    modules: Sequence[str] = ()


def locate(program: str | Path) -> Path:
    found = shutil.which(program, path=SEARCH_PATH)
    if not found:
        raise BenchError(f"cannot find {program}; use `make bench`")
    return Path(found)


def libraries(program: Path) -> list[Path]:
    """ldd fails on a static program or a script, which needs none."""
    listing = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    return [Path(path) for path in re.findall(r"(/\S+) \(0x", listing)]


def modules(site: Site, names: Sequence[str]) -> list[Path]:
    """In the order in which they load."""
    tree = ["--config=/dev/null", f"--dirname={site.kernels}", f"--set-version={site.release}"]
    steps = output_of([locate("modprobe"), *tree, "--show-depends", "--all", *names])
    paths = re.findall(r"^insmod (.*?) *$", steps, flags=re.MULTILINE)
    return [Path(path) for path in dict.fromkeys(paths)]


def fill(root: Path, contents: Contents, drivers: Sequence[Path]) -> None:
    programs = [locate(program) for program in ("busybox", "dash", *contents.programs)]
    files: dict[str | Path, Path] = {"/bin/sh": locate("dash"), "/init": INSIDE / "guest-init.sh"}
    files |= {path: path for program in programs for path in (program, *libraries(program))}
    for folder in ("bench-scratch", "dev", "modules", "proc", "sys", "tmp"):
        (root / folder).mkdir()
    for place, path in {**files, **contents.files}.items():
        copy = root / Path(place).relative_to("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            shutil.copytree(path, copy)
        else:
            shutil.copy(path, copy)
    for index, module in enumerate(drivers):
        copy = root / f"modules/{index:02}.ko{module.suffix}"
        shutil.copy(module, copy)
        if module.suffix in UNPACKERS:
            output_of([UNPACKERS[module.suffix], "-dq", copy])


@contextlib.contextmanager
def packed(site: Site, contents: Contents, drivers: Sequence[str] = ()) -> Iterator[None]:
    """Meanwhile, ARCHIVE is in the site's folder."""
    site.folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory() as name, open(site.folder / ARCHIVE, "wb") as archive:
            root = Path(name)
            fill(root, contents, modules(site, drivers) if drivers else [])
            names = b"".join(bytes(it.relative_to(root)) + b"\n" for it in sorted(root.rglob("*")))
            cpio = ["cpio", "--quiet", "-o", "-H", "newc"]
            if subprocess.run(cpio, input=names, stdout=archive, cwd=root).returncode:
                raise BenchError(f"cannot write {archive.name}")
        yield
    finally:
        (site.folder / ARCHIVE).unlink(missing_ok=True)
