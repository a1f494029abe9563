"""OCI images, written layer by layer."""

import hashlib
import io
import json
import tarfile

TYPES = "application/vnd.oci.image"


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def layer(*entries):
    """Each entry is a name and the TarInfo's attributes, among which `data` is its contents."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, attributes in entries:
            entry, data = tarfile.TarInfo(name), attributes.get("data", b"")
            entry.size, entry.mode = len(data), 0o755
            for key in attributes.keys() - {"data"}:
                setattr(entry, key, attributes[key])
            tar.addfile(entry, io.BytesIO(data))
    return archive.getvalue()


def write_layout(folder, tags):
    """`tags` maps each to its layers and the changes to its configuration."""
    blobs = folder / "blobs/sha256"
    blobs.mkdir(parents=True)

    def store(kind, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        (blobs / digest(data).removeprefix("sha256:")).write_bytes(data)
        return {"mediaType": f"{TYPES}.{kind}", "digest": digest(data), "size": len(data)}

    manifests = []
    for tag, (layers, changes) in tags.items():
        stored = [store("layer.v1.tar", data) for data in layers]
        root = {"type": "layers", "diff_ids": [blob["digest"] for blob in stored]}
        config = {"architecture": "amd64", "os": "linux", "rootfs": root} | changes
        manifest = {"schemaVersion": 2, "config": store("config.v1+json", config), "layers": stored}
        name = {"annotations": {"org.opencontainers.image.ref.name": tag}}
        manifests.append(store("manifest.v1+json", manifest) | name)
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": manifests}))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return folder
