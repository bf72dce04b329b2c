"""The record in each local sandbox's folder, by which any broker of the same user finds it."""

import json
import os
import stat
from dataclasses import dataclass, field
from pathlib import Path

from proveout_protos.sandbox_pb2 import SandboxInfo

FOLDER_PREFIX = "proveout-sandbox-"


@dataclass
class Record:
    id: str
    owner: str
    supervisor: int
    workdir: str
    labels: dict[str, str]
    created_at: float
    expires_at: float | None = None
    enter_argv: list[str] = field(default_factory=list)

    def info(self) -> SandboxInfo:
        return SandboxInfo(
            id=self.id,
            workdir=self.workdir,
            labels=self.labels,
            created_at=self.created_at,
            expires_at=self.expires_at,
            enter_argv=self.enter_argv,
        )


def write_record(folder: Path, record: Record) -> None:
    (folder / "record.new").write_text(json.dumps(vars(record)))
    (folder / "record.new").replace(folder / "record")


def read_record(folder: Path) -> Record | None:
    """None unless the folder is this user's own: anybody can make one in the temporary directory."""
    try:
        status = folder.lstat()
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
            return None
        record = Record(**json.loads((folder / "record").read_text()))
    except (OSError, ValueError, TypeError):
        return None
    return record if folder.name == FOLDER_PREFIX + record.id else None
