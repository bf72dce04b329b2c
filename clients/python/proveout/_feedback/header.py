"""The plan in words: what a run is about to do."""

from collections import defaultdict
from collections.abc import Iterator

from proveout._feedback.cells import cells, flow, pad, wrapped
from proveout._feedback.style import Style
from proveout._feedback.wording import extent
from proveout._json import known
from proveout._text import counted, money, one_line, seconds
from proveout_protos.runner_pb2 import ExperimentPlan, Plan

_EXAMPLES = 5
_LONGEST_ALIGNED_ID = 24


def header(plan: Plan, style: Style, columns: int, *, dry_run: bool) -> list[str]:
    reused = sum(experiment.reused for experiment in plan.experiments)
    to_run = sum(experiment.to_run for experiment in plan.experiments)
    title = [
        style.paint("bold", "Dry run" if dry_run else "proveout"),
        counted(len(plan.experiments), "experiment"),
        f"{counted(to_run, 'attempt')} to run",
        f"{reused:,} reused" if reused else "",
        f"{plan.max_concurrency:,} at a time" if to_run > plan.max_concurrency > 0 else "",
    ]
    lines = flow(title, columns, style.separator, "  ")
    width = max((cells(one_line(experiment.id)) for experiment in plan.experiments), default=0)
    if width > min(_LONGEST_ALIGNED_ID, columns // 4):
        width = 0
    examples = _examples(plan)
    for experiment in plan.experiments:
        indent = " " * (width + 4)
        lines += _experiment(experiment, style, columns, width)
        if dry_run:
            lines += _reasons(experiment, examples, style, columns, indent)
    if to_run:
        lines += _forecast(plan, style, columns, dry_run=dry_run)
    return lines


def _experiment(experiment: ExperimentPlan, style: Style, columns: int, width: int) -> list[str]:
    budget, forecast = known(experiment, "budget"), known(experiment, "forecast_cost")
    reasons = sorted(set(experiment.reasons) - {"new"}, key=lambda reason: -experiment.reasons[reason])
    why = f" ({one_line(reasons[0], 80)})" if len(reasons) == len(experiment.reasons) == 1 else ""
    facts = [
        f"agent {one_line(experiment.agent, 80)}",
        one_line(experiment.model, 80),
        f"{one_line(experiment.provider)} sandbox" if experiment.provider else "",
        extent(experiment.evals, experiment.runs, style),
        f"{experiment.reused:,} reused" if experiment.reused else "",
        f"{experiment.to_run:,} to run{why}" if experiment.to_run and (experiment.reused or why) else "",
        "" if budget is None else f"budget {money(budget)}",
    ]
    if budget is not None and forecast is not None and forecast > budget:
        facts.append(style.paint("warning", f"forecast {money(forecast)} is over budget"))
    indent = " " * (width + 4)
    body = flow(facts, columns - len(indent), style.separator)
    body += [
        style.paint("dim", line) for line in wrapped(one_line(experiment.description), columns - len(indent))
    ]
    name = "  " + style.paint("bold", one_line(experiment.id))
    if not width:
        return [name, *(indent + line for line in body)]
    return [pad(name, len(indent)) + body[0], *(indent + line for line in body[1:])]


def _examples(plan: Plan) -> dict[tuple[str, str], dict[str, None]]:
    """The evals that would run, by experiment and reason."""
    evals: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for planned in plan.attempts:
        if planned.action == "run":
            evals[planned.experiment, planned.reason][planned.eval] = None
    return evals


def _reasons(
    experiment: ExperimentPlan,
    examples: dict[tuple[str, str], dict[str, None]],
    style: Style,
    columns: int,
    indent: str,
) -> Iterator[str]:
    if experiment.reused:
        yield f"{indent}{style.paint('reused', 'reuse')} {counted(experiment.reused, 'attempt')}"
    for reason, number in sorted(experiment.reasons.items(), key=lambda item: (-item[1], item[0])):
        yield f"{indent}{style.paint('active', 'run')} {counted(number, 'attempt')}: {one_line(reason)}"
        evals = list(examples.get((experiment.id, reason), ()))
        names = [one_line(name, 200) for name in evals[:_EXAMPLES]]
        if len(evals) > _EXAMPLES:
            names.append(f"and {len(evals) - _EXAMPLES:,} more")
        for line in flow(names, columns - len(indent) - 2, ", "):
            yield f"{indent}  {style.paint('dim', line)}"


def _forecast(plan: Plan, style: Style, columns: int, *, dry_run: bool) -> list[str]:
    cost, duration = known(plan, "forecast_cost"), known(plan, "forecast_seconds")
    if cost is None and duration is None:
        return wrapped("There is no forecast: no earlier attempts to go by.", columns) if dry_run else []
    parts = [
        "Forecast: " + ("cost unknown" if cost is None else f"about {money(cost)}"),
        "time unknown" if duration is None else f"about {seconds(duration)}",
        "partial: some experiments have no history" if plan.forecast_is_partial else "",
    ]
    return flow(parts, columns, style.separator, "  ")
