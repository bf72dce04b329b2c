"""Fuzzes each target in turn, and prints a line for each. Exits with 1 if any input broke a property."""

import argparse
import hashlib
import importlib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from fuzz import dictionary, rust_seeds, targets
from fuzz.inputs import CHECKOUT

_CACHE = CHECKOUT / ".cache" / "fuzz"
_RUST = {
    "otlp_protobuf": (rust_seeds.otlp_protobuf, "core/src/spans/*.rs"),
    "otlp_json": (rust_seeds.otlp_json, "core/src/spans/*.rs"),
    "host_frames": (rust_seeds.host_frames, "guest/src/lines.rs"),
}
# The parsers are safe Rust, and a sanitizer would need a nightly compiler.
_CARGO = ("--sanitizer=none", "--debug-assertions", "--codegen-units=16", "--fuzz-dir=fuzz/rust")
_BOUNDS = ("-max_len=16384", "-timeout=20", "-rss_limit_mb=1024")


def prepare(name: str) -> tuple[list[str], Iterable[bytes], list[str]]:
    """The fuzzer's command, its seeds and its dictionary."""
    if name not in _RUST:
        target = importlib.import_module(f"fuzz.targets.{name}")
        command = [sys.executable, "-m", "fuzz.python_fuzzer", name]
        return command, target.seeds(), dictionary.python_words(target.PARSERS)
    built = _CACHE / "target"
    subprocess.run(["cargo", "fuzz", "build", *_CARGO, f"--target-dir={built}", name], check=True)
    seeds, sources = _RUST[name]
    words = dictionary.rust_words((CHECKOUT / "core-rs").glob(sources))
    return [str(next(built.glob(f"*/release/{name}")))], seeds(), words


def fuzz(name: str, seconds: int) -> bool:
    command, seeds, words = prepare(name)
    folder = _CACHE / "runs" / name
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    (folder / "words").write_text(dictionary.for_libfuzzer(words))
    command += [
        *_BOUNDS,
        f"-max_total_time={seconds}",
        f"-dict={folder}/words",
        f"-artifact_prefix={folder}/",
    ]
    # libFuzzer exits without letting Python clean up.
    with tempfile.TemporaryDirectory() as scratch, (folder / "log").open("w") as log:
        environ = os.environ | {"TMPDIR": scratch}
        code = subprocess.call([*command, str(corpus)], stdout=log, stderr=log, env=environ)
    print(f"{name:16}{_outcome(folder / 'log', code)}", flush=True)
    return code == 0


def _outcome(log: Path, code: int) -> str:
    text = log.read_text(errors="replace")
    if not code and (done := re.search(r"^#(\d+)\s+DONE\s+cov: (\d+)", text, re.MULTILINE)):
        return f"{int(done[1]):>12,} inputs{int(done[2]):>7,} edges"
    saved = re.search(r"Test unit written to (\S+)", text)
    return f"FAILED: see {log}" + (f", and the input {saved[1]}" if saved else "")


def main() -> None:
    names = [*targets.NAMES, *_RUST]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("targets", nargs="*", help=f"by default, all of: {' '.join(names)}")
    given = parser.parse_args()
    if given.seconds < 1 or not set(given.targets) <= set(names):
        parser.error(f"Give 1 second or more, and any of these targets: {' '.join(names)}")
    failed = [name for name in given.targets or names if not fuzz(name, given.seconds)]
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
