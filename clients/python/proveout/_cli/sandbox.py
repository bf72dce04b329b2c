"""`proveout sandbox`: lists, enters and destroys sandboxes."""

import argparse
import os
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import grpc

from proveout._cli.output.cells import titled_table
from proveout._cli.output.terminal import look, print_json, print_lines
from proveout._cli.output.wording import error_line
from proveout._client.connection import Connection
from proveout._json.values import Line, known
from proveout._project.root import load_project
from proveout_common.rpc.faults import Fault
from proveout_common.text.display import one_line, whole_seconds
from proveout_common.text.i18n import N_, _
from proveout_common.text.templates import translated_message
from proveout_protos.sandbox_pb2 import DestroyRequest, ListSandboxesRequest, PruneRequest, SandboxInfo
from proveout_protos.sandbox_pb2_grpc import SandboxStub

_LABELS = (N_("locator"), N_("experiment"), N_("eval"))
_STATES = {"kept": N_("kept"), "orphaned": N_("orphaned"), "running": N_("running")}


def list_sandboxes(args: argparse.Namespace) -> int:
    with _connection(args) as connection:
        sandboxes = _listed(connection)
    if args.json:
        print_json({"sandboxes": [_object(sandbox) for sandbox in sandboxes]})
    elif sandboxes:
        titles = [_("id"), _("state"), _("age"), _("expires in"), *map(_, _LABELS)]
        rows = [_row(sandbox, time.time()) for sandbox in sandboxes]
        print_lines(titled_table([titles, *rows], look()[0]))
    else:
        print(_("There are no sandboxes. `proveout run --keep-sandbox` keeps those of failed attempts."))
    return 0


def enter(args: argparse.Namespace) -> int:
    if not args.targets:
        raise Fault(
            "usage", _("Name a sandbox by its id or its attempt's locator: see `proveout sandbox list`.")
        )
    with _connection(args) as connection:
        sandbox = _find(args.targets[0], _listed(connection))
    if not sandbox.enter_argv:
        message = _("The sandbox {id} is {state}: only a kept one opens.")
        raise Fault("sandbox-not-kept", message.format(id=sandbox.id, state=_(_STATES[_state(sandbox)])))
    if "sandbox" in connection.remote:
        # Another host does not get to choose a command for this one.
        message = _("This sandbox is on the broker's host. Type this there: proveout sandbox enter {id}")
        raise Fault("sandbox-remote", message.format(id=sandbox.id))
    # Python ignores these, and the shell would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = sandbox.enter_argv[0]
    # A provider's key may be in .env. A local shell is the one that could inherit it.
    environ = os.environ if sandbox.provider == "local" else load_project(Path.cwd()).environ
    try:
        os.execvpe(program, list(sandbox.enter_argv), environ)
    except OSError as error:
        message = _("Entering this sandbox takes the program {program}, which did not start: {reason}.")
        raise Fault("enter-failed", message.format(program=program, reason=error.strerror)) from None


def stop(args: argparse.Namespace) -> int:
    if bool(args.targets) == args.all:
        raise Fault("usage", _("Either name the sandboxes to stop, by id or locator, or pass --all."))
    with _connection(args) as connection:
        sandboxes = _listed(connection)
        chosen = [sandbox for sandbox in sandboxes if _state(sandbox) == "kept"]
        if args.targets:
            chosen = [_find(target, sandboxes) for target in args.targets]
        for sandbox in chosen:
            if _state(sandbox) == "running":
                message = _("A run is using the sandbox {id}. Interrupt that run.")
                raise Fault("sandbox-in-use", message.format(id=sandbox.id))
        if not chosen:
            print(_("There are no kept sandboxes."))
        return _destroy(connection, list(dict.fromkeys(sandbox.id for sandbox in chosen)))


def prune(args: argparse.Namespace) -> int:
    with _connection(args) as connection:
        request = PruneRequest(include_mounts=True)
        destroyed = [each for broker in connection.brokers for each in broker.Prune(request).destroyed]
    lines = [_("Destroyed {id}.").format(id=one_line(sandbox.id)) for sandbox in destroyed]
    print_lines(lines or [_("No sandbox has expired or lost its run.")])
    return 0


def _destroy(connection: Connection, ids: Sequence[str]) -> int:
    holders = _holders(connection)
    calls = [
        holders.get(each, connection.sandbox).Destroy.future(DestroyRequest(sandbox=each)) for each in ids
    ]
    code = 0
    for each, call in zip(ids, calls, strict=True):
        try:
            call.result()
        except grpc.RpcError as failure:
            code = 1
            reason = translated_message(Fault.from_rpc(failure, "sandbox").error)
            message = _("{id} was not destroyed: {reason}").format(id=each, reason=reason)
            print(one_line(error_line(message)), file=sys.stderr)
        else:
            print(_("Destroyed {id}.").format(id=one_line(each)))
    return code


def _connection(args: argparse.Namespace) -> Connection:
    connection = Connection.here(args.results)
    if "runner" in connection.remote and "sandbox" not in connection.remote:
        raise Fault("usage", _("A remote runner's sandboxes are its broker's. Set PROVEOUT_SANDBOX_ADDRESS."))
    return connection


def _holders(connection: Connection) -> dict[str, SandboxStub]:
    """For each sandbox, a replica that sees it. Empty if there is no choice."""
    brokers = connection.brokers
    return {each.id: broker for broker in brokers if len(brokers) > 1 for each in _seen_by(broker)}


def _seen_by(broker: SandboxStub) -> Sequence[SandboxInfo]:
    return broker.ListSandboxes(ListSandboxesRequest()).sandboxes


def _listed(connection: Connection) -> list[SandboxInfo]:
    sandboxes = {each.id: each for broker in connection.brokers for each in _seen_by(broker)}.values()
    return sorted(sandboxes, key=lambda sandbox: (sandbox.created_at, sandbox.id))


def _find(target: str, sandboxes: Sequence[SandboxInfo]) -> SandboxInfo:
    for sandbox in sandboxes:
        if target == sandbox.id or sandbox.labels.get("locator") in (target, f"@{target}"):
            return sandbox
    message = _("There is no sandbox {id!r}. See `proveout sandbox list`.")
    raise Fault("sandbox-not-found", message.format(id=target))


def _state(sandbox: SandboxInfo) -> str:
    return "kept" if sandbox.HasField("expires_at") else "orphaned" if sandbox.orphaned else "running"


def _row(sandbox: SandboxInfo, now: float) -> list[str]:
    return [
        one_line(sandbox.id),
        _(_STATES[_state(sandbox)]),
        whole_seconds(now - sandbox.created_at),
        whole_seconds(sandbox.expires_at - now) if sandbox.HasField("expires_at") else "-",
        *(one_line(sandbox.labels.get(label, "-")) for label in _LABELS),
    ]


def _object(sandbox: SandboxInfo) -> Line:
    return {
        "id": sandbox.id,
        "provider": sandbox.provider,
        "state": _state(sandbox),
        "workdir": sandbox.workdir or None,
        "created_at": sandbox.created_at,
        "expires_at": known(sandbox, "expires_at"),
        **{label: sandbox.labels.get(label) for label in ("run", *_LABELS)},
    }
