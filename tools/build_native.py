"""Builds the Rust extension and this machine's guest into the package proveout_core."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

WORKSPACE = Path(__file__).resolve().parent.parent / "core-rs"
PACKAGE = WORKSPACE / "python" / "proveout_core"
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", WORKSPACE / "target")).resolve()


def build_extension() -> str:
    """Returns the wheel tag that maturin found for it."""
    _require_rust()
    environment = os.environ | {"PATH": os.environ["PATH"] + os.pathsep + sysconfig.get_path("scripts")}
    with tempfile.TemporaryDirectory() as out:
        command = ["maturin", "build", "--release", "--locked", "--quiet", "--interpreter", sys.executable]
        # Zig links against that policy's old C library, so that the wheel installs on older systems.
        if policy := os.environ.get("PROVEOUT_MANYLINUX"):
            command += ["--zig", "--compatibility", policy]
        subprocess.run([*command, "--out", out], cwd=WORKSPACE / "python", env=environment, check=True)
        (wheel,) = Path(out).glob("*.whl")
        with zipfile.ZipFile(wheel) as archive:
            (library,) = (name for name in archive.namelist() if name.endswith(".so"))
            _install(Path(archive.extract(library, out)), "_native.abi3.so")
        return "-".join(wheel.stem.split("-")[-3:])


def build_guest() -> None:
    _require_rust()
    about = subprocess.run(["rustc", "-vV"], capture_output=True, text=True, check=True).stdout
    host = about.split("host: ")[1].split()[0]
    # On Linux it is static, to run in any image. macOS has no static programs.
    static = {"RUSTFLAGS": "-C target-feature=+crt-static"} if sys.platform == "linux" else {}
    # Naming the target keeps the flag away from build scripts and macros, which cannot be static.
    subprocess.run(
        ["cargo", "build", "--release", "--locked", "--quiet", "-p", "proveout-guest", "--target", host],
        cwd=WORKSPACE,
        env=os.environ | static,
        check=True,
    )
    _install(TARGET / host / "release" / "proveout-guest", "proveout-guest")


def _require_rust() -> None:
    if not shutil.which("cargo"):
        sys.exit("proveout is built with Rust, and cargo was not found. Install Rust from https://rustup.rs.")


def _install(built: Path, name: str) -> None:
    """Replaces by rename, since the old file may be running."""
    fresh = PACKAGE / f".{name}.{os.getpid()}"
    shutil.copyfile(built, fresh)
    fresh.chmod(0o755)
    fresh.replace(PACKAGE / name)


if __name__ == "__main__":
    for part in sys.argv[1:]:
        {"extension": build_extension, "guest": build_guest}[part]()
