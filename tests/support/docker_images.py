"""Images for the Docker tests, made from this host's own packages so that no registry is needed."""

import contextlib
import fcntl
import functools
import gzip
import hashlib
import io
import json
import secrets
import shutil
import subprocess
import tarfile
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

_DEBIAN = "proveout-test/debian:1"
_UNNEEDED = ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale", "usr/share/man")


@functools.cache
def engine():
    """A client of the Docker engine. Skips the test if there is none."""
    import docker

    try:
        client = docker.from_env(timeout=300)
        client.ping()
    except (docker.errors.DockerException, OSError) as error:
        pytest.skip(f"no Docker engine answers: {error}")
    return client


def debian_image(tag=_DEBIAN, packages=()) -> str:
    """The tag of a minimal Debian with python3, sh and coreutils. More packages need a tag of their own."""
    with building(tag) as needed:
        if needed:
            _bootstrap_debian(tag, ",".join(["python3", *packages]))
    return tag


def busybox_image() -> str:
    """The tag of a tiny image with a shell and the usual commands, whose only user is root."""
    return _odd_image("busybox", shell=True)


def shell_less_image() -> str:
    """The tag of an image with /tools/busybox and nothing else: no shell, no /etc, no /tmp."""
    return _odd_image("shell-less", shell=False)


def non_root_image() -> str:
    """The tag of an image that runs as "app" (4321) in /srv/app, which is not there yet."""
    return _odd_image("non-root", shell=True, users=["app:x:4321:4322::/home/app:/bin/sh"], changes=[
        "USER app", "WORKDIR /srv/app", "ENV FROM_IMAGE=yes",
    ])  # fmt: skip


def entrypoint_image() -> str:
    """The tag of an image whose own entry point fails, run by a uid with no name."""
    return _odd_image("entrypoint", shell=True, changes=[
        'ENTRYPOINT ["/bin/false"]', 'CMD ["--wrong"]', "USER 5000", "VOLUME /data",
    ])  # fmt: skip


@contextlib.contextmanager
def registry():
    """A registry on loopback that has a new image, served:1, and wants a login for any other."""
    image_id, served = _served_image()
    requested = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested.append(self.path)
            denial = b'{"errors": [{"code": "UNAUTHORIZED", "message": "authentication required"}]}'
            kind, body = served.get(self.path, ("application/json", denial))
            self.send_response(200 if self.path in served else 401)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Docker-Content-Digest", _digest(body))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield SimpleNamespace(
                host=f"127.0.0.1:{server.server_port}", image_id=image_id, requested=requested
            )
        finally:
            server.shutdown()


def _served_image():
    """Its id, and by path the type and content of all that a pull asks for."""
    tree = _busybox_tree(True, ())
    config = {"os": "linux", "architecture": engine().version()["Arch"], "comment": secrets.token_hex(8)}
    config = json.dumps(
        config | {"config": {}, "rootfs": {"type": "layers", "diff_ids": [_digest(tree)]}}
    ).encode()
    blobs = {"container.image.v1+json": config, "image.rootfs.diff.tar.gzip": gzip.compress(tree, 1)}
    described = [
        {"mediaType": f"application/vnd.docker.{kind}", "size": len(blob), "digest": _digest(blob)}
        for kind, blob in blobs.items()
    ]
    kind = "application/vnd.docker.distribution.manifest.v2+json"
    manifest = {"schemaVersion": 2, "mediaType": kind, "config": described[0], "layers": described[1:]}
    manifest = json.dumps(manifest).encode()
    served = {
        f"/v2/served/blobs/{_digest(blob)}": ("application/octet-stream", blob) for blob in blobs.values()
    }
    served |= {f"/v2/served/manifests/{name}": (kind, manifest) for name in ("1", _digest(manifest))}
    return _digest(config), served | {"/v2/": ("application/json", b"{}")}


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


@contextlib.contextmanager
def building(tag):
    """Yields whether the image is missing, with every other builder of it held back."""
    client = engine()
    lock = Path(tempfile.gettempdir()) / f"{tag.replace('/', '-')}.lock"
    with lock.open("a") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        yield not client.api.images(tag, quiet=True)


def _import(archive, tag, changes):
    repository, _, version = tag.partition(":")
    engine().api.import_image_from_data(archive, repository=repository, tag=version, changes=changes)
    engine().api.inspect_image(tag)


def _bootstrap_debian(tag, packages):
    if not shutil.which("debootstrap"):
        pytest.skip("debootstrap is not installed, so the Debian test image cannot be built")
    suite, mirror = _apt_source()
    with tempfile.TemporaryDirectory() as folder:
        root, archive = Path(folder, "root"), Path(folder, "root.tar")
        command = ["debootstrap", "--variant=minbase", f"--include={packages}", suite, root, *mirror]
        built = subprocess.run(command, capture_output=True, text=True)
        assert built.returncode == 0, built.stdout[-2000:] + built.stderr[-2000:]
        excluded = [f"--exclude=./{path}/*" for path in _UNNEEDED]
        subprocess.run(["tar", "-C", root, *excluded, "-cf", archive, "."], check=True)
        with archive.open("rb") as data:
            _import(data, tag, ["ENV LANG=C.UTF-8"])


def _apt_source():
    """The Debian suite and mirror that this host's apt uses, or debootstrap's own if it uses none."""
    if shutil.which("apt-get"):
        command = ["apt-get", "indextargets", "--format", "$(LABEL) $(CODENAME) $(REPO_URI)"]
        for line in subprocess.run(command, capture_output=True, text=True).stdout.splitlines():
            match line.split():
                case ["Debian", suite, mirror] if "-" not in suite:
                    return suite, [mirror]
    return "stable", []


def _odd_image(name, *, shell, users=(), changes=()):
    tag = f"proveout-test/{name}:1"
    with building(tag) as needed:
        if needed:
            _import(_busybox_tree(shell, users), tag, list(changes))
    return tag


def _busybox_tree(shell, users):
    busybox = shutil.which("busybox")
    if not busybox or subprocess.run(["ldd", busybox], capture_output=True).returncode == 0:
        pytest.skip("a static busybox is not installed, so the small test images cannot be built")
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        _add(tar, "tools", kind=tarfile.DIRTYPE)
        _add(tar, "tools/busybox", data=Path(busybox).read_bytes())
        if shell:
            for folder, mode in (("bin", 0o755), ("etc", 0o755), ("root", 0o700), ("tmp", 0o1777)):
                _add(tar, folder, kind=tarfile.DIRTYPE, mode=mode)
            for applet in subprocess.check_output([busybox, "--list"], text=True).split():
                _add(tar, f"bin/{applet}", kind=tarfile.SYMTYPE, target="/tools/busybox")
            passwd = "".join(f"{user}\n" for user in ("root:x:0:0::/root:/bin/sh", *users))
            _add(tar, "etc/passwd", data=passwd.encode(), mode=0o644)
    return archive.getvalue()


def _add(tar, name, *, kind=tarfile.REGTYPE, mode=0o755, data=b"", target=""):
    entry = tarfile.TarInfo(name)
    entry.type, entry.mode, entry.size, entry.linkname = kind, mode, len(data), target
    tar.addfile(entry, io.BytesIO(data))
