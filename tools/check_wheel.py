"""Installs a wheel in a new environment, and checks that it is small, whole and works.

check_wheel.py WHEEL [--docker IMAGE]
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

MOST_MIB = 100

_GUESTS = """
from proveout_sandbox.guests import linux_guest

for processor in ("x86_64", "aarch64"):
    print(f"Linux on {processor}: {linux_guest(processor).name}")
"""
_EXPERIMENT = """
from proveout import Experiment
from proveout.agents import command
from proveout.sandboxes import docker, local

experiment = Experiment(agent=command(["sh"]), sandbox={sandbox})
"""
_EVAL = """
from proveout import evaluation
from proveout.expect import equals


@evaluation
async def works(t):
    await t.sandbox.write("deep/note.txt", "one\\n")
    await t.send("echo two >> deep/note.txt; sleep 300 >/dev/null 2>&1 &")
    t.sandbox.file_changed("deep/note.txt")
    t.check((await t.sandbox.run(["cat", "deep/note.txt"])).stdout, equals("one\\ntwo\\n"))
    t.check((await t.sandbox.run(["sh", "-c", "exit 3"])).exit_code, equals(3))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--docker", metavar="IMAGE", help="also run an eval in a container of this image")
    arguments = parser.parse_args()
    sandboxes = ["local()", *([f"docker(image={arguments.docker!r})"] if arguments.docker else [])]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        files, compiled = install(arguments.wheel.resolve(), folder / "env")
        print(f"Installed: {files:.1f} MiB, and {compiled:.1f} MiB with bytecode.", flush=True)
        proveout = folder / "env/bin/proveout"
        call(folder / "env/bin/python", "-c", _GUESTS, cwd=folder)
        call(proveout, "init", "first", cwd=folder)
        call(proveout, "run", cwd=folder / "first")
        for number, sandbox in enumerate(sandboxes):
            call(proveout, "run", cwd=write_project(folder / f"sandboxed-{number}", sandbox))
    # On macOS, grpcio holds code for two processors, which leaves no room for the bytecode.
    if (files if sys.platform == "darwin" else compiled) >= MOST_MIB:
        sys.exit(f"The installation must take less than {MOST_MIB} MiB.")


def install(wheel: Path, environment: Path) -> tuple[float, float]:
    """Returns how many MiB it added, without and with the bytecode that pip compiles."""
    call(sys.executable, "-m", "venv", environment)
    before = set(environment.rglob("*"))
    call(environment / "bin/pip", "install", "--quiet", "--only-binary", ":all:", wheel)
    added = [path for path in environment.rglob("*") if path not in before and path.is_file()]
    return mebibytes(path for path in added if path.suffix != ".pyc"), mebibytes(added)


def mebibytes(files: Iterable[Path]) -> float:
    return sum(file.stat().st_size for file in files) / 2**20


def write_project(folder: Path, sandbox: str) -> Path:
    files = {"evals/sandbox.py": _EVAL, "experiments/shell.py": _EXPERIMENT.format(sandbox=sandbox)}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text(text)
    return folder


def call(*command: str | Path, cwd: Path | None = None) -> None:
    if code := subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL).returncode:
        sys.exit(f"{Path(command[0]).name} {command[1]} exited with code {code}.")


if __name__ == "__main__":
    main()
