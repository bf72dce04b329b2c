"""Records this version as released: `python -m tests.compatibility.release`.

It adds what is new. It drops an entry that has gone only if the changelog names that.
"""

import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

from proveout_runner.store.schema import STEPS
from tests.compatibility import names, sample
from tests.support import manual
from tests.support.judge_server import JudgeServer
from tests.support.project import Project

STORES = Path(__file__).with_name("stores")


def unannounced(gone, changelog):
    """The entries that have gone and that the newest section of the changelog does not name in code."""
    newest = changelog.split("\n## ")[1]
    named = set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`]+)`", newest))))
    return sorted(line for line in gone if _last_name(line) not in named)


def _last_name(line):
    return re.findall(r"[\w-]+", re.sub(r" (optional|at \d+)$", "", line))[-1]


def record_names(project):
    present = names.listing(project)
    gone = set(names.RELEASED.read_text().splitlines()) - present
    if lost := unannounced(gone, manual.text_of("CHANGELOG.md")):
        sys.exit("\n".join(["Bring these back, or give their upgrade step in CHANGELOG.md:", *lost]))
    names.RELEASED.write_text("".join(f"{line}\n" for line in sorted(present)))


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
