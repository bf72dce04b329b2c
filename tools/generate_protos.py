"""Generates the package proveout_protos from proto/proveout/v1."""

import importlib.resources
import os
import re
import sys
import sysconfig
import tempfile
from pathlib import Path

from grpc_tools import protoc

PROTO = Path(__file__).resolve().parent.parent / "proto"
PACKAGE = PROTO / "python" / "proveout_protos"

# protoc names Python modules after the proto files' folders, which would put them inside the SDK.
_MODULE_PATH = re.compile(r"\bproveout\.v1(?= import |\.\w+_pb2\b)")
# Generated code refuses a protobuf or grpcio older than its compiler, which would force the newest on the
# user's agent. It uses nothing that those in pyproject.toml lack, and `make test-lowest` runs it on them.
_VERSION_CHECKS = re.compile(
    r"^from google\.protobuf import runtime_version .*?\n"
    r"|^_runtime_version\.ValidateProtobufRuntimeVersion\(.*?^\)\n"
    r"|^GRPC_GENERATED_VERSION = .*?^if _version_not_supported:.*?^    \)\n",
    re.MULTILINE | re.DOTALL,
)


def generate_protos() -> None:
    os.environ["PATH"] += os.pathsep + sysconfig.get_path("scripts")
    well_known = importlib.resources.files("grpc_tools") / "_proto"
    sources = sorted(str(path) for path in PROTO.glob("proveout/v1/*.proto"))
    with tempfile.TemporaryDirectory(dir=PACKAGE) as out:
        outputs = [f"--{kind}_out={out}" for kind in ("python", "grpc_python")]
        outputs += [f"--{kind}_out=quiet:{out}" for kind in ("mypy", "mypy_grpc")]
        if protoc.main(["protoc", f"-I{PROTO}", f"-I{well_known}", *outputs, *sources]):
            sys.exit("protoc failed; see its messages above.")
        for path in list(Path(out).glob("proveout/v1/*")):
            code = _VERSION_CHECKS.sub("", path.read_text("utf-8"))
            path.write_text(_MODULE_PATH.sub(PACKAGE.name, code), "utf-8")
            path.replace(PACKAGE / path.name)


if __name__ == "__main__":
    generate_protos()
