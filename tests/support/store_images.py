"""Images of this host's PostgreSQL and SeaweedFS, which start as their makers' public images do."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.docker_images import building, debian_image
from tests.support.proveout_image import build
from tests.support.store_servers import postgres_programs, seaweedfs_program

_START_POSTGRES = """#!/bin/bash
set -eu
if [ ! -e "$PGDATA/PG_VERSION" ]; then
    initdb --username "$POSTGRES_USER" --pwfile <(echo "$POSTGRES_PASSWORD") --encoding UTF8 --no-sync
    echo "host all all all scram-sha-256" >>"$PGDATA/pg_hba.conf"
    echo "CREATE DATABASE $POSTGRES_USER" | postgres --single postgres
fi
exec postgres --listen_addresses='*' --unix_socket_directories=/tmp
"""


def postgres_image():
    programs = postgres_programs()
    data = Path("/usr/share/postgresql", programs.parent.name)
    steps = f"""
        ENV PATH={programs}:/usr/bin:/bin PGDATA=/var/lib/postgresql/data
        RUN install --directory --owner nobody --mode 700 $PGDATA
        USER nobody
        STOPSIGNAL SIGINT
        ENTRYPOINT ["/start"]
    """
    used = [programs / name for name in ("initdb", "postgres", "pg_isready", "psql")]
    used += [programs.parent / "lib" / name for name in ("plpgsql.so", "dict_snowball.so")]
    files = {path: path for path in (*used, *_libraries(used), data, Path("/usr/share/zoneinfo"))}
    return _image("proveout-test/postgres:1", files, _START_POSTGRES, steps)


def seaweedfs_image():
    files = {Path("/usr/bin/weed"): seaweedfs_program(), Path("/usr/bin/wget"): shutil.which("busybox")}
    return _image("proveout-test/seaweedfs:1", files, '#!/bin/sh\nexec weed "$@"\n', 'ENTRYPOINT ["/start"]')


def _libraries(programs):
    listed = subprocess.check_output(["ldd", *programs], text=True)
    found = map(Path, re.findall(r"=> (/\S+)", listed))
    return {path.parent.resolve() / path.name for path in found}


def _image(tag, files, start, steps):
    with building(tag) as needed, tempfile.TemporaryDirectory() as folder:
        if needed:
            for inside, source in files.items():
                target = Path(folder, "root", inside.relative_to("/"))
                target.parent.mkdir(parents=True, exist_ok=True)
                (shutil.copytree if Path(source).is_dir() else shutil.copy)(source, target)
            Path(folder, "root/start").write_text(start)
            Path(folder, "root/start").chmod(0o755)
            Path(folder, "Dockerfile").write_text(f"FROM {debian_image()}\nCOPY root /\n{steps}")
            build(folder, tag)
    return tag
