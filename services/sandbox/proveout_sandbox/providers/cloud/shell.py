"""The program behind `proveout sandbox enter`. It takes the cloud's key from its environment."""

import asyncio
import contextlib
import os
import shlex
import signal
import sys
import termios
import tty
from collections.abc import Awaitable, Callable

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_, translated
from proveout_sandbox.providers import load_provider
from proveout_sandbox.providers.cloud.provider import CloudProvider
from proveout_sandbox.providers.cloud.service import Machine
from proveout_sandbox.threads import in_daemon_thread


async def _enter(name: str, sandbox_id: str, workdir: str, who: str) -> int | str:
    """An exit code, or what went wrong."""
    provider = load_provider(name, os.environ)
    assert isinstance(provider, CloudProvider)
    try:
        machine = await (await provider.service()).attach(sandbox_id)
        if machine is None:
            return translated(N_("The sandbox {id} has ended.").format(id=sandbox_id))
        return await (_on_terminal if os.isatty(0) else _on_pipes)(machine, workdir, who == "root")
    except Fault as fault:
        return translated(str(fault))
    except Exception as error:
        return translated(str(provider.loss(error)))
    finally:
        await provider.close()


async def _on_terminal(machine: Machine, workdir: str, root: bool) -> int:
    settings, resized = termios.tcgetattr(0), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGWINCH, resized.set)

    async def follow_size() -> None:
        while await resized.wait():
            resized.clear()
            await terminal.resize(_size())

    async with machine.terminal(workdir, _size(), root=root) as terminal:
        tty.setraw(0, termios.TCSANOW)
        tasks = [asyncio.create_task(_type(terminal.send)), asyncio.create_task(follow_size())]
        try:
            return await terminal.show(_print)
        finally:
            termios.tcsetattr(0, termios.TCSADRAIN, settings)
            await _stop(*tasks)


async def _on_pipes(machine: Machine, workdir: str, root: bool) -> int:
    process = await machine.start(f"cd {shlex.quote(workdir)} && exec bash", root=root)

    async def feed() -> None:
        await _type(process.send)
        await process.close_stdin()

    feeding = asyncio.create_task(feed())
    try:
        while text := await process.read():
            _print(text.encode())
        code, complaints = await process.result()
    finally:
        await _stop(feeding)
        await process.detach()
    print(complaints, end="", file=sys.stderr)
    return code


async def _type(send: Callable[[bytes], Awaitable[None]]) -> None:
    while typed := await in_daemon_thread(os.read, 0, 65536):
        await send(typed)


async def _stop(*tasks: "asyncio.Task[None]") -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _size() -> os.terminal_size:
    columns, lines = os.get_terminal_size(0)
    return os.terminal_size((columns or 80, lines or 24))


def _print(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        sys.exit(asyncio.run(_enter(*sys.argv[1:])))
    sys.exit(130)
