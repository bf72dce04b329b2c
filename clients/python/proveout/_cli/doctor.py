"""`proveout doctor`: tries all that a run depends on, and says how to mend what is broken."""

import argparse
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import grpc

from proveout._cli.output.cells import cells, pad, wrapped
from proveout._cli.output.terminal import Style, look, print_json, print_lines
from proveout._cli.output.wording import eval_count, experiment_count
from proveout._client.connection import Connection
from proveout._project.root import Project, load_project
from proveout_common.model_apis import aws
from proveout_common.model_apis.upstream import judge_for, judge_upstream, locate
from proveout_common.rpc.faults import Fault
from proveout_common.text.display import located, one_line
from proveout_common.text.i18n import N_, _, ngettext
from proveout_common.text.templates import translated_message, translated_text
from proveout_protos.judge_pb2 import PrecheckRequest
from proveout_protos.model_pb2 import JudgeSettings
from proveout_protos.runner_pb2 import ExperimentListing, ProjectSettings, VerifyStoreRequest
from proveout_protos.sandbox_pb2 import CheckProvidersRequest
from proveout_protos.worker_pb2 import Selection

_ROLES = {"ok": "passed", "warning": "warning", "broken": "failed"}
_STATUSES = {"ok": N_("ok"), "warning": N_("warning"), "broken": N_("broken")}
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
        problems = ngettext("{count:,} problem to mend.", "{count:,} problems to mend.", broken)
        print("\n" + (problems.format(count=broken) if broken else _("All that this project needs works.")))
    return 1 if broken else 0


def _examine(results: str | None) -> Iterator[Finding]:
    try:
        project = load_project(Path.cwd())
    except Fault as fault:
        yield _broken(_("project"), fault, _("Mend this first: the other checks depend on the settings."))
        return
    try:
        with Connection(project, results) as connection:
            finding, experiments = _project(connection, project)
            yield finding
            yield _store(connection)
            yield from _beyond_the_store(connection, project, experiments)
    except Fault as fault:
        yield _broken(_("store") if fault.code.startswith("store") else _("services"), fault)


def _beyond_the_store(
    connection: Connection, project: Project, experiments: Sequence[ExperimentListing]
) -> Iterator[Finding]:
    """Tries sandboxes, keys and judges. A remote service has its own keys, which are not tried here."""
    remote = connection.remote
    unseen = {"sandbox", "judge"}.difference(remote) if "runner" in remote else set()
    for service in sorted(unseen):
        detail = _("It was not tried, since only the runner knows its address.")
        yield Finding(_("{service} service").format(service=service), "warning", detail)
    if "sandbox" not in unseen:
        yield from _providers(connection, experiments)
    judges = [] if "judge" in unseen else _distinct_judges(project.settings, experiments)
    agents = [] if {"runner", "sandbox"} & remote.keys() else experiments
    yield from _keys(project, agents, [] if "judge" in remote else judges)
    if judges:
        yield from _judges(connection, project, judges)


def _project(connection: Connection, project: Project) -> tuple[Finding, Sequence[ExperimentListing]]:
    try:
        found = connection.discover(Selection())
    except Fault as fault:
        return _broken(_("project"), fault), []
    detail = _("{experiments} and {evals} in {folder}").format(
        experiments=experiment_count(len(found.experiments)),
        evals=eval_count(len(found.evals)),
        folder=project.root,
    )
    remedy = "" if found.experiments and found.evals else _("`proveout init` writes an example of each.")
    return Finding(_("project"), "broken" if remedy else "ok", detail, remedy), found.experiments


def _store(connection: Connection) -> Finding:
    try:
        damage = connection.runner.VerifyStore(VerifyStoreRequest())
    except grpc.RpcError as failure:
        return _broken(_("store"), Fault.from_rpc(failure, "runner"))
    if count := damage.damaged_attempts:
        detail = ngettext(
            "{count:,} attempt has lost some of its evidence: {locators}. {reason}",
            "{count:,} attempts have lost some of their evidence, such as {locators}. {reason}",
            count,
        ).format(count=count, locators=", ".join(damage.locators), reason=translated_message(damage.error))
        remedy = _(
            "Verdicts are not affected. Restore the blobs from a backup, or replace those results "
            "with `proveout run EXPERIMENT EVAL --force`. `proveout clean` deletes the replaced ones."
        )
        return Finding(_("store"), "broken", detail, remedy)
    if "runner" in connection.remote or not isinstance(connection.results, Path):
        return Finding(_("store"), "ok", connection.store_name)
    # Reading makes no store, so the folder may not be there yet.
    nearest = next(path for path in (connection.results, *connection.results.parents) if os.path.exists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        remedy = _("Mend its permissions, or name another folder with --results.")
        detail = _("{path} is not a folder that can be written to.").format(path=nearest)
        return Finding(_("store"), "broken", detail, remedy)
    return Finding(_("store"), "ok", str(connection.results))


def _providers(connection: Connection, experiments: Sequence[ExperimentListing]) -> Iterator[Finding]:
    needed = {each.sandbox.provider for each in experiments if each.HasField("sandbox")}
    for status in connection.sandbox.CheckProviders(CheckProvidersRequest()).providers:
        subject = _("sandbox {provider}").format(provider=status.provider)
        detail, remedy = translated_text(status, status.detail), translated_text(status, status.remedy)
        if status.usable:
            yield Finding(subject, "ok" if status.isolates else "warning", detail, remedy)
        else:
            yield _missing(subject, detail, remedy, needed=status.provider in needed)
        needed.discard(status.provider)
    for provider in sorted(needed):
        remedy = _("Install the package that provides it.")
        subject = _("sandbox {provider}").format(provider=provider)
        yield Finding(subject, "broken", _("There is no such provider."), remedy)


def _keys(
    project: Project, experiments: Sequence[ExperimentListing], judges: Sequence[tuple[JudgeSettings, bool]]
) -> Iterator[Finding]:
    """Whether each key that the project would send is set, and where it would go."""
    upstreams = [(each.upstream, "model", True) for each in experiments if each.HasField("upstream")]
    upstreams += [(judge_upstream(judge), "judge", used) for judge, used in judges if judge.model]
    needed = {each.api_key_env for each in experiments if not each.HasField("upstream")}
    addresses: dict[str, set[str]] = {variable: set() for variable in sorted(needed)}
    for upstream, party, used in upstreams:
        try:
            destination = locate(upstream, project.environ, party)
        except Fault as fault:
            # A judge's fault shows when it is tried.
            if party != "judge":
                yield _broken(_("model API"), fault)
            continue
        # AWS credentials have sources beside the environment.
        if destination.key_variable == aws.CREDENTIALS and not _is_set(project, aws.CREDENTIALS):
            continue
        addresses.setdefault(destination.key_variable, set()).add(destination.address)
        if used:
            needed.add(destination.key_variable)
    for variable in filter(None, addresses):
        subject = _("key {variable}").format(variable=variable)
        if not _is_set(project, variable):
            remedy = _("Export it, or add a line {variable}=... to {file}.")
            remedy = remedy.format(variable=variable, file=project.root / ".env")
            yield _missing(subject, _("It is not set."), remedy, needed=variable in needed)
        elif places := ", ".join(sorted(addresses[variable])):
            yield Finding(subject, "ok", _("It is set, and goes to {addresses}.").format(addresses=places))
        else:
            yield Finding(subject, "ok", _("It is set."))


def _lacks_key(project: Project, judge: JudgeSettings) -> bool:
    try:
        variable = locate(judge_upstream(judge), project.environ).key_variable
    except Fault:
        return False
    return bool(judge.model) and variable not in ("", aws.CREDENTIALS) and not _is_set(project, variable)


def _is_set(project: Project, variable: str) -> bool:
    return bool(project.environ.get(variable, "").strip())


def _judges(
    connection: Connection, project: Project, judges: Sequence[tuple[JudgeSettings, bool]]
) -> Iterator[Finding]:
    precheck = connection.judge.Precheck
    probes = [
        None
        if "judge" not in connection.remote and _lacks_key(project, judge)
        else precheck.future(PrecheckRequest(settings=judge))
        for judge, _used in judges
    ]
    for (judge, used), probe in zip(judges, probes, strict=True):
        subject = _("judge {model}").format(model=judge.model).strip()
        if probe is None:
            yield Finding(subject, "warning", _("It was not tried, since its key is not set."))
        elif isinstance(failure := probe.exception(), grpc.RpcError):
            yield _missing(
                subject, translated_message(Fault.from_rpc(failure, "judge").error), "", needed=used
            )
        else:
            yield Finding(subject, "ok", _("It answers, takes the key and knows the model."))


def _distinct_judges(
    settings: ProjectSettings, experiments: Sequence[ExperimentListing]
) -> list[tuple[JudgeSettings, bool]]:
    """Each judge that the project names, and whether an eval uses it."""
    named = [(settings.judge, False)] if settings.HasField("judge") else []
    named += [
        (judge_for(settings.judge, own), True) for experiment in experiments for own in experiment.judges
    ]
    distinct = {(one.model, one.base_url, one.api_key_env, one.api): (one, used) for one, used in named}
    return list(distinct.values())


def _missing(subject: str, detail: str, remedy: str, *, needed: bool) -> Finding:
    if needed:
        return Finding(subject, "broken", detail, remedy)
    detail = _("{detail} (This project does not need it.)").format(detail=detail)
    return Finding(subject, "warning", detail, remedy)


def _broken(subject: str, fault: Fault, remedy: str = "") -> Finding:
    return Finding(subject, "broken", located(translated_message(fault.error), fault.error.source), remedy)


def _lines(findings: Sequence[Finding], style: Style, columns: int) -> Iterator[str]:
    width = min(max(cells(one_line(finding.subject)) for finding in findings), _WIDEST_SUBJECT, columns // 3)
    for finding in findings:
        role = _ROLES[finding.status]
        status = pad(_(_STATUSES[finding.status]), max(cells(_(each)) for each in _STATUSES.values()))
        mark = style.mark(role) if style.unicode else style.paint(role, status)
        start = f"{mark} {pad(one_line(finding.subject), width)}  "
        room = columns - cells(start)
        body = wrapped(one_line(finding.detail), room)
        body += [style.paint("active", line) for line in wrapped(one_line(finding.remedy), room)]
        for line in body or [""]:
            yield (start + line).rstrip()
            start = " " * cells(start)
