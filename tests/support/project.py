"""A user's project in a temporary folder, driven through the real command line."""

import json
import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Finished:
    code: int
    stdout: str
    stderr: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.stdout.split("\n") if line]

    @property
    def attempts(self):
        return [line for line in self.lines if line["type"] == "attempt"]

    @property
    def warnings(self):
        return [line for line in self.lines if line["type"] == "warning"]

    @property
    def result(self):
        last = self.lines[-1]
        assert last["type"] == "result", self
        return last

    @property
    def verdicts(self):
        """By eval id, for a run with one attempt of each eval."""
        verdicts = {line["eval"]: line["verdict"] for line in self.attempts}
        assert len(verdicts) == len(self.attempts), self
        return verdicts

    def attempt(self, eval_id):
        (line,) = (line for line in self.attempts if line["eval"] == eval_id)
        return line


class Project:
    def __init__(self, root: Path):
        self.root = root
        self.env = {
            name: value
            for name, value in os.environ.items()
            if name in ("PATH", "HOME", "LANG", "TMPDIR", "DOCKER_HOST", "PROVEOUT_LANG")
        }
        self.started = []

    def write(self, path, text):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).lstrip("\n"), "utf-8")
        return file

    def start(self, *args, env=None, **options):
        options = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "stdin": subprocess.DEVNULL,
        } | options
        process = subprocess.Popen(
            [sys.executable, "-m", "proveout", *args],
            cwd=self.root,
            env=self.env | (env or {}),
            encoding="utf-8",
            **options,
        )
        self.started.append(process)
        return process

    def finish(self, process, timeout=180):
        stdout, stderr = process.communicate(timeout=timeout)
        return Finished(process.returncode, stdout, stderr)

    def cli(self, *args, env=None):
        return self.finish(self.start(*args, env=env))

    def run(self, *args, env=None):
        return self.cli("run", *args, "--json", env=env)

    def show(self, attempt):
        """All the evidence of an attempt line."""
        shown = self.cli("show", attempt["locator"], "--json")
        assert shown.code == 0, shown
        return json.loads(shown.stdout)

    def close(self):
        for process in self.started:
            if process.poll() is None:
                process.kill()
                process.wait()


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value
