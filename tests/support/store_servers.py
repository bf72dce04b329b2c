"""A real PostgreSQL and a real S3 server (SeaweedFS), each on loopback ports and in a folder of its own.

tools/install_stores installs them.
"""

import contextlib
import itertools
import json
import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from pathlib import Path
from urllib.parse import quote

import httpx
import psycopg

from tests.support.project import wait_until

CHECKOUT = Path(__file__).resolve().parents[2]
HOST = "127.0.0.1"


class NotInstalled(Exception):
    pass


def postgres_programs():
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    if not any(found):
        raise NotInstalled("PostgreSQL is not installed; see tools/install_stores")
    return Path(next(filter(None, reversed(found)))).resolve().parent


def seaweedfs_program():
    if found := shutil.which("weed", path=f"{CHECKOUT}/.cache/seaweedfs/bin:{os.environ['PATH']}"):
        return found
    raise NotInstalled("SeaweedFS is not installed; see tools/install_stores")


def free_ports(count):
    """Below those that the kernel hands out, so that nothing takes one while its server restarts."""
    ports = []
    for port in random.SystemRandom().sample(range(15000, 32000), 500):
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind((HOST, port))
            ports.append(port)
        if len(ports) == count:
            return ports
    raise OSError("no free ports")


class Postgres:
    """Its locale does not sort by bytes, and its password needs encoding in a URL, as users' may."""

    USER, PASSWORD = "evals", "s3cr3t/Pw@9f2c"

    def __init__(self, **settings):
        self._programs = postgres_programs()
        self._settings = {"listen_addresses": HOST, "unix_socket_directories": "", **settings}
        self._names = (f"store_{number}" for number in itertools.count())
        (self.port,) = free_ports(1)

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="proveout-postgres-", dir="/tmp"))
        (self.folder / "password").write_text(self.PASSWORD)
        self._options = {"cwd": self.folder, "env": {"LC_ALL": "C.UTF-8"}}
        # It refuses to run as root.
        if os.getuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (self.folder, self.folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        flags = f"-D data -U {self.USER} -A scram-sha-256 --pwfile password -E UTF8 --no-sync"
        command = [self._programs / "initdb", *flags.split(), "--locale-provider=icu", "--icu-locale=en-US"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **self._options)
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    def start(self):
        command = [self._programs / "postgres", "-D", "data", "-p", str(self.port)]
        command += (f"--{name}={value}" for name, value in self._settings.items())
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self._options)
        wait_until(self._answers)

    def crash(self):
        """Stops it with no checkpoint and no goodbye, so that it must recover from its log."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait(60)

    def url(self, database="postgres"):
        return f"postgresql://{self.USER}:{quote(self.PASSWORD, safe='')}@{HOST}:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty one."""
        query(self.url(), f"CREATE DATABASE {(name := next(self._names))}")
        return self.url(name)

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with contextlib.suppress(psycopg.OperationalError):
            return query(self.url(), "SELECT 1")


def query(url, sql, *parameters):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql, parameters or None)
        return cursor.fetchall() if cursor.description else []


class Relay:
    """Stands between clients and a server. It counts what passes, and can break a connection or a commit."""

    def __init__(self, server):
        self._upstream = server.port
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        # Asked at each COMMIT. "request" cuts the connection before the server has it, "answer" after.
        self.on_commit = lambda: None
        # Asked at each new connection.
        self.refuses = lambda: False
        self.sent, self.received = [], []

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def url(self, direct):
        return direct.replace(f"{HOST}:{self._upstream}", f"{HOST}:{self.port}")

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client):
        with contextlib.suppress(OSError), client, socket.create_connection((HOST, self._upstream)) as server:
            if self.refuses():
                return
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            doomed = threading.Event()
            requests = threading.Thread(target=self._requests, args=(client, server, doomed), daemon=True)
            requests.start()
            self._answers(client, server, doomed)
            requests.join()

    def _requests(self, client, server, doomed):
        with contextlib.suppress(OSError):
            while data := client.recv(1 << 16):
                lost = self.on_commit() if data.endswith(b"COMMIT\0") else None
                if lost == "request":
                    break
                if lost == "answer":
                    doomed.set()
                self.sent.append(len(data))
                server.sendall(data)
        with contextlib.suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)

    def _answers(self, client, server, doomed):
        with contextlib.suppress(OSError):
            while (data := server.recv(1 << 16)) and not doomed.is_set():
                self.received.append(len(data))
                client.sendall(data)
        with contextlib.suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)


class S3:
    """Has one bucket. `environ` names its endpoint and keys, so that a client looks nowhere else."""

    BUCKET, KEY_ID, SECRET = "evidence", "AKIDPROVEOUTTEST", "wJalrXUtnFEMI7K7MDENGbPxRfi"

    def __init__(self):
        self._program = seaweedfs_program()
        parts = [
            f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
        ]
        self._ports = dict(zip(parts, free_ports(len(parts)), strict=True))
        self.port = self._ports["s3.port"]
        self.environ = {
            "AWS_ENDPOINT_URL": f"http://{HOST}:{self.port}",
            "AWS_ACCESS_KEY_ID": self.KEY_ID,
            "AWS_SECRET_ACCESS_KEY": self.SECRET,
            "AWS_REGION": "us-east-1",
        }

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="proveout-s3-", dir="/tmp"))
        credentials = [{"accessKey": self.KEY_ID, "secretKey": self.SECRET}]
        identity = {"name": "evals", "credentials": credentials, "actions": ["Read", "Write", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        flags = (
            f"server -dir=. -ip={HOST} -ip.bind={HOST} -s3 -s3.ip.bind={HOST} -s3.config=s3.json "
            "-s3.port.iceberg=0 -s3.localSocket=s3.sock -filer.localSocket=filer.sock "
            "-master.telemetry=false -master.volumeSizeLimitMB=64 -volume.max=16 -volume.minFreeSpace=0 "
            "-master.raftHashicorp -master.electionTimeout=1s"
        )
        command = [self._program, *flags.split(), *(f"-{name}={port}" for name, port in self._ports.items())]
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env={"HOME": str(self.folder)}, stdout=log, stderr=log
            )
        try:
            with httpx.Client(trust_env=False, verify=False, timeout=60) as client:
                wait_until(lambda: self._is_ready(client), timeout=120)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)
        for port in self._ports.values():
            for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                path.unlink(missing_ok=True)

    def _is_ready(self, client):
        """A file under /buckets/NAME makes the bucket, and shows that a volume takes data."""
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with contextlib.suppress(httpx.TransportError):
            client.get(self.environ["AWS_ENDPOINT_URL"])
            file = f"http://{HOST}:{self._ports['filer.port']}/buckets/{self.BUCKET}/ready"
            return client.put(file, content=b"ready").is_success
