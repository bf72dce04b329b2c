"""Records this version as released: `python -m tests.compatibility.release`. It only ever adds."""

import json
import shutil
import tempfile
from pathlib import Path

from proveout_runner.store.schema import STEPS
from tests.compatibility import names, sample
from tests.support.judge_server import JudgeServer
from tests.support.project import Project

STORES = Path(__file__).with_name("stores")


def record_names(project):
    released = set(names.RELEASED.read_text().splitlines()) if names.RELEASED.exists() else set()
    names.RELEASED.write_text("".join(f"{line}\n" for line in sorted(released | names.listing(project))))


def record_store(project, folder):
    with JudgeServer() as judge:
        sample.write(project, judge.toml())
        for _ in ("made", "reused"):
            assert project.run().result["completion"] == "complete"
    lines = sample.read(project)
    store = project.root / ".proveout"
    shutil.copytree(store / "blobs", folder / "blobs")
    shutil.copy(store / "results.db", folder)
    sources = {str(file.relative_to(project.root)): file.read_text() for file in project.root.rglob("*.py")}
    (folder / "project.json").write_text(json.dumps(sources, indent=1, sort_keys=True) + "\n")
    (folder / "read.json").write_text(json.dumps(lines, separators=(",", ":")) + "\n")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        record_names(Project(Path(scratch, "names")))
        if not (folder := STORES / f"format-{len(STEPS)}").exists():
            record_store(Project(Path(scratch, "store")), folder)


if __name__ == "__main__":
    main()
