"""The image of deploy/Dockerfile, from this checkout and with no registry.

Its last stage is the real one. The stages that compile and install are replaced by what `make setup` built.
`python -m tests.support.proveout_image` builds it and prints its tag.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from tests.support.docker_images import building, debian_image, engine

CHECKOUT = Path(__file__).resolve().parents[2]

_PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
_EXTRAS = ("e2b", "kubernetes", "postgres", "serve", "vercel")
_SCRIPT = """#!/opt/proveout/bin/python
import sys
from proveout._cli.main import main
sys.exit(main())
"""


def proveout_image() -> str:
    """Its tag. The dependencies are built once for each lock file, and the code is a small layer on top."""
    python, base = _python_version(), _with_dependencies()
    with tempfile.TemporaryDirectory() as folder:
        _copy_packages(Path(folder, "packages"))
        Path(folder, "Dockerfile").write_text(
            f"FROM {base}\nCOPY packages /opt/proveout/lib/python{python}/site-packages\n"
        )
        sources = sorted(path for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".pyc")
        tag = _tag("proveout", *sources)
        with building(tag) as needed:
            if needed:
                subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
                build(folder, tag)
    return tag


def build(folder, tag):
    engine().images.build(path=str(folder), tag=tag, network_mode="none", rm=True, forcerm=True)


def _with_dependencies():
    dockerfile, lock = CHECKOUT / "deploy/Dockerfile", CHECKOUT / "requirements.lock"
    tag = _tag("dependencies", dockerfile, lock)
    with building(tag) as needed, tempfile.TemporaryDirectory() as folder:
        if needed:
            python = _python_version()
            packages = Path(folder, f"prefix/lib/python{python}/site-packages")
            extras = _PROJECT["project"]["optional-dependencies"]
            wanted = _PROJECT["project"]["dependencies"] + [one for name in _EXTRAS for one in extras[name]]
            uv = shutil.which("uv") or CHECKOUT / ".tools/bin/uv"
            install = [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", sys.executable]
            install += ["--python-version", python, "--constraint", lock, "--target", packages, *wanted]
            subprocess.run(install, check=True)
            shutil.copytree(CHECKOUT / "core-rs/python/proveout_core", packages / "proveout_core")
            script = Path(folder, "prefix/bin/proveout")
            script.parent.mkdir()
            script.write_text(_SCRIPT)
            script.chmod(0o755)
            last_stage = dockerfile.read_text().rpartition("FROM ${PYTHON_IMAGE}\n")[2]
            installed = "COPY --from=installed /opt/proveout /opt/proveout\n"
            assert installed in last_stage
            stand_in = "COPY prefix /opt/proveout\nRUN python3 -m venv --without-pip /opt/proveout\n"
            Path(folder, "Dockerfile").write_text(
                f"FROM {debian_image()}\n{last_stage.replace(installed, stand_in)}"
            )
            build(folder, tag)
    return tag


def _copy_packages(target):
    for package in _PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]:
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(CHECKOUT / package, target / os.path.basename(package), ignore=ignored)


def _python_version():
    asked = ["python3", "-c", "import sys; print(*sys.version_info[:2], sep='.')"]
    return engine().containers.run(debian_image(), asked, remove=True, network_mode="none").decode().strip()


def _tag(name, *files):
    digest = hashlib.sha256(b"\0".join(path.read_bytes() for path in files)).hexdigest()
    return f"proveout-test/{name}:{digest[:16]}"


if __name__ == "__main__":
    print(proveout_image())
