"""`proveout doctor`: tries all that a run depends on, and says how to mend what is broken."""

import argparse
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import grpc

from proveout._cli.printing import look, print_json, print_lines
from proveout._connection import Connection
from proveout._feedback.cells import cells, pad, wrapped
from proveout._feedback.style import Style
from proveout._feedback.wording import located
from proveout._project import Project, load_project
from proveout._text import counted, one_line
from proveout_common.faults import Fault
from proveout_protos.judge_pb2 import PrecheckRequest
from proveout_protos.model_pb2 import JudgeSettings
from proveout_protos.runner_pb2 import ExperimentListing, ListRunsRequest, ProjectSettings
from proveout_protos.sandbox_pb2 import CheckProvidersRequest
from proveout_protos.worker_pb2 import Selection

_ROLES = {"ok": "passed", "warning": "warning", "broken": "failed"}
_WIDEST_SUBJECT = 28


class Finding(NamedTuple):
    subject: str
    # "ok"; "broken" if this project needs it and it does not work; or else "warning".
    status: str
    detail: str
    remedy: str = ""


def doctor(args: argparse.Namespace) -> int:
    findings = list(_examine(args.results))
    broken = sum(finding.status == "broken" for finding in findings)
    if args.json:
        checks = [finding._asdict() | {"remedy": finding.remedy or None} for finding in findings]
        print_json({"ok": not broken, "checks": checks})
    else:
        print_lines(_lines(findings, *look()))
        print(
            f"\n{counted(broken, 'problem')} to mend." if broken else "\nAll that this project needs works."
        )
    return 1 if broken else 0


def _examine(results: str | None) -> Iterator[Finding]:
    try:
        project = load_project(Path.cwd())
    except Fault as fault:
        yield _broken("project", fault, "Mend this first: the other checks depend on the settings.")
        return
    try:
        with Connection(project, results) as connection:
            finding, experiments = _project(connection, project)
            yield finding
            yield _store(connection)
            yield from _providers(connection, experiments)
            yield from _judges(connection, project, experiments)
    except Fault as fault:
        yield _broken("store" if fault.code.startswith("store") else "services", fault)


def _project(connection: Connection, project: Project) -> tuple[Finding, Sequence[ExperimentListing]]:
    try:
        found = connection.discover(Selection())
    except Fault as fault:
        return _broken("project", fault), []
    sizes = f"{counted(len(found.experiments), 'experiment')} and {counted(len(found.evals), 'eval')}"
    detail = f"{sizes} in {project.root}"
    if found.experiments and found.evals:
        return Finding("project", "ok", detail), found.experiments
    return Finding(
        "project", "broken", detail, "`proveout init` writes an example of each."
    ), found.experiments


def _store(connection: Connection) -> Finding:
    try:
        connection.runner.ListRuns(ListRunsRequest(limit=1))
    except grpc.RpcError as failure:
        return _broken("store", Fault.from_rpc(failure, "runner"))
    # Reading makes no store, so the folder may not be there yet.
    nearest = next(path for path in (connection.results, *connection.results.parents) if os.path.exists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        remedy = "Mend its permissions, or name another folder with --results."
        return Finding("store", "broken", f"{nearest} is not a folder that can be written to.", remedy)
    return Finding("store", "ok", str(connection.results))


def _providers(connection: Connection, experiments: Sequence[ExperimentListing]) -> Iterator[Finding]:
    needed = {each.sandbox.provider for each in experiments if each.HasField("sandbox")}
    for status in connection.sandbox.CheckProviders(CheckProvidersRequest()).providers:
        subject = f"sandbox {status.provider}"
        if status.usable:
            yield Finding(subject, "ok" if status.isolates else "warning", status.detail, status.remedy)
        else:
            yield _missing(subject, status.detail, status.remedy, needed=status.provider in needed)
        needed.discard(status.provider)
    for provider in sorted(needed):
        remedy = "Install the package that provides it."
        yield Finding(f"sandbox {provider}", "broken", "There is no such provider.", remedy)


def _judges(
    connection: Connection, project: Project, experiments: Sequence[ExperimentListing]
) -> Iterator[Finding]:
    judges = _distinct_judges(project.settings, experiments)
    unset = set()
    for variable in dict.fromkeys(judge.api_key_env for judge, _ in judges if judge.api_key_env):
        if project.environ.get(variable, "").strip():
            yield Finding(f"key {variable}", "ok", "It is set.")
        else:
            unset.add(variable)
            needed = any(used for judge, used in judges if judge.api_key_env == variable)
            remedy = f"Export it, or add a line {variable}=... to {project.root / '.env'}."
            yield _missing(f"key {variable}", "It is not set.", remedy, needed=needed)
    precheck = connection.judge.Precheck
    probes = [
        None if judge.api_key_env in unset else precheck.future(PrecheckRequest(settings=judge))
        for judge, _ in judges
    ]
    for (judge, used), probe in zip(judges, probes, strict=True):
        subject = f"judge {judge.model}".strip()
        if probe is None:
            yield Finding(subject, "warning", "It was not tried, since its key is not set.")
        elif isinstance(failure := probe.exception(), grpc.RpcError):
            yield _missing(subject, Fault.from_rpc(failure, "judge").error.message, "", needed=used)
        else:
            yield Finding(subject, "ok", "It answers, takes the key and knows the model.")


def _distinct_judges(
    settings: ProjectSettings, experiments: Sequence[ExperimentListing]
) -> list[tuple[JudgeSettings, bool]]:
    """Each judge that the project names, and whether an eval uses it."""
    named = [(JudgeSettings(), False)] if settings.HasField("judge") else []
    named += [(judge, True) for experiment in experiments for judge in experiment.judges]
    distinct = {}
    for own, used in named:
        judge = JudgeSettings()
        judge.CopyFrom(settings.judge)
        judge.MergeFrom(own)
        distinct[judge.model, judge.base_url, judge.api_key_env] = (judge, used)
    return list(distinct.values())


def _missing(subject: str, detail: str, remedy: str, *, needed: bool) -> Finding:
    if needed:
        return Finding(subject, "broken", detail, remedy)
    return Finding(subject, "warning", f"{detail} (This project does not need it.)", remedy)


def _broken(subject: str, fault: Fault, remedy: str = "") -> Finding:
    return Finding(subject, "broken", located(fault.error.message, fault.error.source), remedy)


def _lines(findings: Sequence[Finding], style: Style, columns: int) -> Iterator[str]:
    width = min(max(cells(one_line(finding.subject)) for finding in findings), _WIDEST_SUBJECT, columns // 3)
    for finding in findings:
        role = _ROLES[finding.status]
        mark = style.mark(role) if style.unicode else style.paint(role, finding.status.ljust(len("warning")))
        start = f"{mark} {pad(one_line(finding.subject), width)}  "
        room = columns - cells(start)
        body = wrapped(one_line(finding.detail), room)
        body += [style.paint("active", line) for line in wrapped(one_line(finding.remedy), room)]
        for line in body or [""]:
            yield (start + line).rstrip()
            start = " " * cells(start)
