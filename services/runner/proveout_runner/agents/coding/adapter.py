"""The interface through which the runner starts one coding agent. `proveout_runner.adapters` exports it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from proveout_runner.agents.coding.transcript import Transcript
from proveout_runner.evidence.traces.router import CONVENTIONAL, SpanMapping


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """All that an adapter is told to start one try at one turn. Paths and addresses are the sandbox's."""

    message: str
    # Empty if the experiment names none.
    model: str
    # The agent's id for the session, from the transcript of its last turn. Empty for a new session.
    session: str
    program: str
    # The interpreter that the program names, if it is a Python script.
    python: str
    # A folder for the agent's own state, outside the work directory. Skills are in its `skills`.
    home: str
    # The gateway: Anthropic's clients take the origin as it is, and OpenAI's with /v1.
    origin: str
    # Whose API the upstream is taken to speak: what the adapter's `vendor` returned.
    vendor: str
    token: str
    # Empty if the sandbox's own variables say where traces go.
    otlp_endpoint: str
    effort: str
    mcp_servers: Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True, slots=True)
class Launch:
    """The command that takes a turn. It runs in the work directory."""

    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    stdin: str = ""
    # Written before it starts: text by absolute path.
    files: Mapping[str, str] = field(default_factory=dict)
    # A JSON file that is read when it has exited. Without one, each line of stdout is a record.
    transcript_file: str = ""


class Adapter(ABC):
    """Says how to start one agent and how to read it. The runner does all else."""

    # The program's name, in its package and on an image's PATH.
    program: ClassVar[str]
    # The PyPI distribution that holds it, if one does.
    package: ClassVar[str] = ""
    # On an older Python, an installer fails or picks an old release of the package.
    least_python: ClassVar[tuple[int, int]] = (3, 0)
    transcript: ClassVar[type[Transcript]]
    # Which of "effort", "mcp_servers" and "skills" it can honour.
    options: ClassVar[Sequence[str]] = ()
    needs_model: ClassVar[bool] = False
    # The folder under `home` in which it keeps sessions, by appending to files. Empty if it cannot resume.
    sessions: ClassVar[str] = ""
    # Whether its transcript has a call before the tool has run. If not, progress comes from the gateway.
    announces_calls: ClassVar[bool] = False
    # Matches a line of stderr in which it says that it goes on without a setting. A group `skill` names one.
    complaint: ClassVar[re.Pattern[str] | None] = None
    spans: ClassVar[SpanMapping] = CONVENTIONAL

    @abstractmethod
    def launch(self, request: Request) -> Launch: ...

    def vendor(self, model: str, base_url: str) -> str:
        """Whose base URL and key variable are the defaults: "openai" or "anthropic"."""
        return "openai"

    def installation(self, program: Path) -> Path:
        """The file or folder of the host that a program which is no Python script needs, itself included."""
        return program
