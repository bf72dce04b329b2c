"""Makes .cache/lowest: a copy of .venv, with the lowest version that is declared of each dependency."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".cache" / "lowest"


def uv(*arguments: object, given: str | None = None) -> str:
    command = [os.environ.get("UV", "uv"), "--quiet", *map(str, arguments)]
    return subprocess.run(
        command, cwd=ROOT, input=given, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def pins(text: str) -> dict[str, str]:
    """The lines of a list of pinned requirements, by package."""
    return {line.partition("==")[0]: line for line in text.splitlines() if "==" in line}


def unreached_floors(declared: list[str], lowest: dict[str, str]) -> list[str]:
    """A floor that another package rules out, or that was never released, would go untested."""
    problems = []
    for requirement in map(Requirement, declared):
        pin = lowest.get(canonicalize_name(requirement.name))
        for floor in (one.version for one in requirement.specifier if one.operator == ">="):
            if pin and Version(pin.partition("==")[2]) != Version(floor):
                problems.append(f"pyproject.toml has {requirement}, but the lowest that installs is {pin}.")
    return problems


def install_lowest(extras: list[str]) -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    required = project["dependencies"]
    optional = [one for name in extras for one in project["optional-dependencies"][name]]
    uv("venv", "--allow-existing", "--python", sys.executable, VENV)
    resolve = [
        "pip",
        "compile",
        "--python",
        VENV,
        "--resolution=lowest-direct",
        "--no-annotate",
        "--no-header",
    ]
    alone = pins(uv(*resolve, "-", given="\n".join(required)))
    lowest = alone | pins(uv(*resolve, "-", given="\n".join(required + optional)))
    # An extra's package may need more than the floor of a required one, which is the one to test.
    names = {canonicalize_name(Requirement(one).name) for one in required}
    lowest |= {name: pin for name, pin in alone.items() if name in names}
    if problems := unreached_floors(required + optional, lowest):
        sys.exit("\n".join([*problems, "Raise each floor to that version."]))
    # What only the tests need stays as it is locked.
    wanted = pins((ROOT / "requirements.lock").read_text("utf-8")) | lowest
    uv("pip", "sync", "--python", VENV, "-", given="\n".join(wanted.values()))
    packages = Path(sysconfig.get_path("purelib"))
    for paths in packages.glob("*proveout.pth"):
        shutil.copy(paths, VENV / packages.relative_to(sys.prefix))


if __name__ == "__main__":
    install_lowest(sys.argv[1:])
