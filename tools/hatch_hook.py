"""The wheel's build hook: generates the protos, and compiles the messages and the Rust parts."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NativeBuildHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        tools = Path(self.root, "tools")
        runpy.run_path(str(tools / "generate_protos.py"))["generate_protos"]()
        runpy.run_path(str(tools / "messages.py"))["compile_messages"]()
        native = runpy.run_path(str(tools / "build_native.py"))
        native["build_guest"]()
        build_data["tag"] = native["build_extension"]()
        build_data["pure_python"] = False
