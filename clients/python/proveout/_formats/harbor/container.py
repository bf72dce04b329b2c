"""A sandbox, used as Harbor uses a container: through bash, as any user, with files that root owns."""

import asyncio
import json
import shlex
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from proveout._formats.harbor.task import Environment, Healthcheck
from proveout._sdk.errors import AttemptError
from proveout._sdk.runtime import Caller
from proveout._sdk.sandbox import CommandResult, Sandbox
from proveout._sdk.transfers import upload
from proveout_common.text.i18n import N_
from proveout_common.text.truncation import end_of, start_of
from proveout_protos.guest_pb2 import Exec
from proveout_protos.worker_pb2 import WorkerMessage

ROOT = "0"
# The sandbox's own user, who is the agent's.
AGENT = ""
# Files move as the sandbox's user, who may not be allowed where they belong. So they stop here.
STAGE = "/.proveout-stage"

_STARTED = "/logs/.started"
_ENTRYPOINT_SECONDS = 10
_SHOWN_OUTPUT = 2000


class Container:
    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self.image_user = ROOT

    async def run(
        self, script: str, user: str, *, env: Mapping[str, str] | None = None, timeout: float | None = None
    ) -> CommandResult:
        command = Exec(argv=["bash", "-c", script], user=user, env=env, timeout=timeout)
        return await Sandbox(self.caller.runtime)._exec(self.caller, WorkerMessage(exec=command))

    async def arrange(self, script: str, user: str = ROOT) -> str:
        """Runs what must succeed, and returns its output."""
        if not (result := await self.run(script, user)):
            message = N_("The task's container could not be set up: `{command}` exited with code {code}.")
            text = message.format(
                command=start_of(f"bash -c {shlex.quote(script)}", 200), code=result.exit_code
            )
            raise AttemptError("task-setup-failed", text + last_output(result))
        return result.stdout

    async def start(self, environment: Environment) -> None:
        """Does what `docker compose up --wait` does with the image, and then what Harbor adds."""
        logs = "/logs/agent /logs/verifier /logs/artifacts"
        told = await self.arrange(f'mkdir -p {logs} && chmod 777 /logs {logs} && echo "$PROVEOUT_IMAGE"')
        image = json.loads(told.splitlines()[-1])
        self.image_user = image["User"] or ROOT
        if image["Entrypoint"]:
            await self.arrange(_starting(image["Entrypoint"], image["WorkingDir"] or "/"), self.image_user)
        if healthcheck := _image_healthcheck(image["Healthcheck"] or {}):
            await self.wait_until_healthy(healthcheck, self.image_user)
        if environment.files:
            await self.put(environment.files, ".")

    async def put(self, folder: Path, to: str, leave_out: Callable[[Path], bool] | None = None) -> None:
        """Lays what a folder holds over `to`."""
        await self.arrange(f"rm -rf {STAGE} && mkdir -m 733 {STAGE}")
        await upload(self.caller, folder, f"{STAGE}/files", leave_out)
        target = shlex.quote(to)
        await self.arrange(
            f"set -e; shopt -s dotglob nullglob; mkdir -p {target}; chown -hR 0:0 {STAGE}; "
            f'for file in {STAGE}/files/*; do cp -a --remove-destination "$file" {target}/; done; '
            f"rm -rf {STAGE}"
        )

    async def empty(self, folder: str, mode: str) -> None:
        """Empties a folder, but keeps it, since it may be the work directory or a volume."""
        path = shlex.quote(folder)
        await self.arrange(
            f"set -e; shopt -s dotglob nullglob; if [ -L {path} ] || [ ! -d {path} ]; then rm -f {path}; fi; "
            f"mkdir -p {path}; rm -rf {path}/*; chmod {mode} {path}"
        )

    async def wait_until_healthy(self, check: Healthcheck, user: str) -> None:
        grace_ends, failures = time.monotonic() + check.start_period, 0
        while True:
            counts = time.monotonic() >= grace_ends
            if result := await self.run(check.command, user, timeout=check.timeout):
                return
            failures += counts
            if counts and failures >= check.retries:
                message = N_("The task's healthcheck `{command}` did not pass.")
                text = message.format(command=start_of(check.command, 200))
                raise AttemptError("task-unhealthy", text + last_output(result))
            await asyncio.sleep(check.interval if counts else check.start_interval)


def last_output(result: CommandResult) -> str:
    output = end_of(result.stderr.strip() or result.stdout.strip(), _SHOWN_OUTPUT)
    return " " + N_("Its last output:\n{output}").format(output=output) if output else ""


def _starting(entrypoint: list[str], workdir: str) -> str:
    """A script that starts an entrypoint, and waits until it runs its command or shows it never will."""
    command = shlex.join([*entrypoint, "sh", "-c", f": > {_STARTED}; exec sleep infinity"])
    return (
        f"cd {shlex.quote(workdir)}; {command} < /dev/null > /logs/entrypoint.txt 2>&1 & "
        f"until [ -e {_STARTED} ] || [ $SECONDS -ge {_ENTRYPOINT_SECONDS} ]; do "
        "kill -0 $! 2> /dev/null || { cat /logs/entrypoint.txt; exit 1; }; sleep 0.05; done"
    )


def _image_healthcheck(config: Mapping[str, Any]) -> Healthcheck | None:
    kind, *words = config.get("Test") or ["NONE"]
    if kind == "NONE":
        return None

    def seconds(key: str, default: float) -> float:
        return float(config.get(key, 0)) / 1e9 or default

    # Docker first looks after one interval, and this looks at once. So it gets that much more time.
    interval = seconds("Interval", 30)
    return Healthcheck(
        command=words[0] if kind == "CMD-SHELL" else shlex.join(words),
        interval=interval,
        timeout=seconds("Timeout", 30),
        start_period=max(seconds("StartPeriod", 0), interval),
        start_interval=min(interval, 1),
        retries=config.get("Retries") or 3,
    )
