"""--root oci:..."""

import os
import tarfile
from pathlib import Path

import pytest

from support.guests import SMALL, detached, run
from support.oci import digest, layer, write_layout
from support.programs import FAILED, NOBODY, Background, execute
from support.terminal import Terminal

FOLDER = {"type": tarfile.DIRTYPE}
BASE = layer(
    *((name, FOLDER) for name in ("bin", "etc", "opaque", "special")),
    ("bin/busybox", {"data": Path("/bin/busybox").read_bytes()}),
    ("bin/sh", {"type": tarfile.LNKTYPE, "linkname": "bin/busybox"}),
    ("etc/passwd", {"data": b"root:x:0:0::/root:/bin/sh\napp:x:1000:100::/home/app:/bin/sh\n"}),
    ("etc/group", {"data": b"users:x:100:\naudio:x:29:app\n"}),
    ("special/zero", {"type": tarfile.CHRTYPE, "devmajor": 1, "devminor": 5, "mode": 0o666}),
    ("special/fifo", {"type": tarfile.FIFOTYPE}),
    ("gone", {"data": b"old"}),
    ("opaque/old", {"data": b"old"}),
)
TOP = layer(
    (".wh.gone", {}),
    ("opaque/.wh..wh..opq", {}),
    ("opaque/new", {"data": b"new", "uid": 1000, "gid": 100, "mode": 0o600}),
)
REPORT = "echo $0 $PWD $HOME $FIRST $SECOND $(id) >/dev/stdout; exec sleep 9999"
APP = {
    "Entrypoint": ["sh", "-c"],
    "Cmd": [REPORT, "its-own"],
    "Env": ["PATH=/bin", "FIRST=image", "SECOND=image"],
    "User": "app",
    "WorkingDir": "/srv/app",
}


@pytest.fixture(scope="module")
def layout(tmp_path_factory):
    tags = {
        "app": ([BASE, TOP], {"config": APP}),
        "arm": ([BASE], {"architecture": "arm64"}),
        "short": ([BASE], {"rootfs": {"type": "layers", "diff_ids": [digest(BASE), digest(b"")]}}),
        "damaged": ([b"no archive" * 100], {}),
    }
    return write_layout(tmp_path_factory.mktemp("an image"), tags)


def test_an_image_boots_as_a_container_would(layout):
    with detached("app", "--root", f"oci:{layout}:app", "-e", "SECOND=given") as guest:
        identity = "uid=1000(app) gid=100(users) groups=29(audio),100(users)"
        guest.await_log(f"its-own /srv/app /home/app image given {identity}")
        script = """
            test /bin/sh -ef /bin/busybox; test -p /special/fifo; test ! -e /gone
            head -c 3 /special/zero | wc -c; ls -A /opaque; echo er >>/opaque/new; cat /opaque/new
            touch /etc/passwd 2>&1 || true
        """
        denied = "touch: /etc/passwd: Permission denied"
        assert guest.sh(script).splitlines() == ["3", "new", "newer", denied]
        assert guest.exec("sh", "-c", "id -u; echo $HOME", flags=["-u", "0"]).output() == "0\n/root"
        guest.exec("true", flags=["-u", "absent"]).check_refusal(FAILED, "absent", "/etc/passwd")
        assert guest.info()["image"] == f"oci:{layout}:app"
    (entry,) = (it for it in Path("/var/cache/cokern/v1").glob("image-*") if it.is_dir())
    assert execute("ls", *entry.iterdir(), **NOBODY).status != 0


@pytest.mark.slow
def test_a_command_replaces_the_images_and_an_entry_point_both(layout):
    def planned(*options):
        return run("--dry-run", "--root", f"oci:{layout}:app", *options).output().splitlines()[-1]

    assert planned("--", "id") == 'command: ["sh", "-c", "id"]'
    assert planned("--entrypoint", "id") == 'command: ["id"]'
    assert planned("--entrypoint", "", "--", "id", "-u") == 'command: ["id", "-u"]'


@pytest.mark.slow
def test_another_transport_under_the_guard_with_progress_on_a_terminal(layout, tmp_path):
    archive = f"docker-archive:{tmp_path}/app.tar"
    execute("skopeo", "copy", f"oci:{layout}:app", archive).output()
    options = [*SMALL, "--guard", "--root", archive, "-u", "7:8", "--", "id -u; id -g"]
    cache = os.environ | {"COKERN_CACHE": str(tmp_path / "cache"), "TERM": "xterm"}
    with (
        Terminal() as terminal,
        Background("run", *options, env=cache, stderr=terminal.as_controlling()["stderr"]) as job,
    ):
        terminal.expect(b"unpacking docker-archive:")
        assert job.finish().stdout == b"7\n8\n", os.read(terminal.near, 1 << 16)


@pytest.mark.slow
def test_refusals(layout, tmp_path):
    run("--root", f"oci:{tmp_path}").check_refusal(FAILED, "index.json", "oci:FOLDER:TAG")
    run("--root", f"oci:{layout}:absent").check_refusal(FAILED, "absent", "oci:FOLDER:TAG")
    run("--root", f"oci:{layout}:arm").check_refusal(FAILED, "arm64", "linux/amd64")
    run("--root", f"oci:{layout}:short").check_refusal(FAILED, "its layers are not those")
    run("--root", f"oci:{layout}:damaged").check_refusal(FAILED, "umoci says")
