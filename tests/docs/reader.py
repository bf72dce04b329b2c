"""Follows a page as its reader does: saves its files, types its commands and looks at what they print."""

import re
import subprocess
import sys
from pathlib import Path

# Locators, the ids of runs and commits, and times.
_VARYING = re.compile(r"@[0-9a-z]{8}\b|\d{8}-\d{6}-\w+|\b[0-9a-f]{7,40}\b|\b(\d+m )?[\d.]+m?s\b")


class Reader:
    def __init__(self, project, **variables):
        self.folder = project.root
        self.printed = ""
        self._env = project.env | variables
        self._env |= {"HOME": str(project.root), "LANG": "C.UTF-8"}
        self._env["PATH"] = f"{Path(sys.executable).parent}:{project.env['PATH']}"
        project.write(".gitconfig", "[user]\nname = Reader\nemail = reader@example.com\n")

    def follow(self, blocks, leaving_out=()):
        """A `text` block holds lines that the commands before it print, in that order."""
        for block in blocks:
            if block.path:
                (self.folder / block.path).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / block.path).write_text(block.text, "utf-8")
            elif block.language == "sh":
                self.printed = ""
                for line in block.text.splitlines():
                    if not line.startswith(leaving_out):
                        self.type(line, block.place)
            elif block.language == "text":
                self._find(block)
            else:
                assert block.language != "python", f"{block.place} does not say where to save it"

    def type(self, line, place=""):
        """It must exit with 0, unless its comment says otherwise."""
        script = f"{line}\ncode=$?; echo; pwd; exit $code"
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(["bash", "-c", script], cwd=self.folder, env=self._env, text=True, **options)
        printed, _, folder = done.stdout.rstrip("\n").rpartition("\n")
        expected = re.search(r"# exits (\d)", line)
        assert done.returncode == (int(expected[1]) if expected else 0), f"{place}: {line}\n{printed}"
        self.folder = Path(folder)
        self.printed += printed + "\n"

    def _find(self, block):
        printed = map(_steady, self.printed.splitlines())
        for line in map(_steady, block.text.splitlines()):
            if line not in ("", "…"):
                assert line in printed, f"{block.place}: {line!r} is not in\n{self.printed}"


def _steady(line):
    return " ".join(_VARYING.sub("_", line).split())
