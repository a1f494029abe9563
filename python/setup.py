"""Links libcokern into the extension, so that the package needs nothing once it is installed."""

import os
import shlex
import subprocess
from pathlib import Path

from setuptools import Extension, setup

BUILT_HERE = Path(__file__).resolve().parent.parent / "build/lib/pkgconfig"


def pkg_config(*options: str) -> list[str]:
    path = os.pathsep.join(filter(None, [os.environ.get("PKG_CONFIG_PATH"), str(BUILT_HERE)]))
    try:
        answer = subprocess.check_output(
            ["pkg-config", *options, "cokern"], env=os.environ | {"PKG_CONFIG_PATH": path}
        )
    except (OSError, subprocess.CalledProcessError):
        raise SystemExit(
            "pkg-config cannot find libcokern; "
            "install libcokern-dev, run `make libcokern`, or set PKG_CONFIG_PATH"
        ) from None
    return shlex.split(os.fsdecode(answer))


libraries = [
    "-l:libcokern.a" if flag == "-lcokern" else flag for flag in pkg_config("--libs", "--static")
]
native = Extension(
    "cokern._native",
    sorted(str(source) for source in Path("native").glob("*.c")),
    py_limited_api=True,
    extra_compile_args=[*pkg_config("--cflags"), "-fvisibility=hidden"],
    extra_link_args=[*libraries, "-Wl,--gc-sections,--exclude-libs,ALL,--strip-debug"],
)
setup(
    ext_modules=[native],
    # setuptools cannot tell that libcokern has changed.
    options={"bdist_wheel": {"py_limited_api": "cp311"}, "build_ext": {"force": True}},
)
