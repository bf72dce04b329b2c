"""The start of a run in words: what it is about to do, and what that should cost."""

from collections import defaultdict
from collections.abc import Iterator

from proveout._cli.output.cells import cells, flow, pad, wrapped
from proveout._cli.output.invocation import Invocation
from proveout._cli.output.terminal import Style
from proveout._cli.output.wording import and_more, count_words, experiment_count, extent, forecast_words
from proveout._json.values import known
from proveout_common.text.display import money, one_line
from proveout_common.text.i18n import _, ngettext, pgettext
from proveout_common.text.templates import translated_text
from proveout_protos.runner_pb2 import ExperimentPlan, Plan

_EXAMPLES = 5
_LONGEST_ALIGNED_ID = 24


def header(plan: Plan, invocation: Invocation, style: Style, columns: int) -> list[str]:
    """The lines that open a run. A dry run also gives the reason for each attempt that would run."""
    reused = sum(experiment.reused for experiment in plan.experiments)
    to_run = sum(experiment.to_run for experiment in plan.experiments)
    limit = plan.max_concurrency
    work = (
        ngettext("{count:,} attempt to regrade", "{count:,} attempts to regrade", to_run)
        if plan.is_regrade
        else ngettext("{count:,} attempt to run", "{count:,} attempts to run", to_run)
    )
    at_a_time = _("{count:,} at a time to begin with") if plan.may_widen else _("{count:,} at a time")
    title = [
        style.paint("bold", _("Dry run") if invocation.dry_run else "proveout"),
        experiment_count(len(plan.experiments)),
        work.format(count=to_run),
        count_words("reused", reused) if reused else "",
        at_a_time.format(count=limit) if to_run > limit > 0 else "",
    ]
    lines = flow(title, columns, style.separator, "  ")
    width = max((cells(one_line(experiment.id)) for experiment in plan.experiments), default=0)
    if width > min(_LONGEST_ALIGNED_ID, columns // 4):
        width = 0
    examples = _examples(plan)
    for experiment in plan.experiments:
        indent = " " * (width + 4)
        lines += _experiment(experiment, style, columns, width, regrade=plan.is_regrade)
        if invocation.dry_run:
            lines += _reasons(experiment, examples, style, columns, indent, regrade=plan.is_regrade)
    if to_run and not plan.is_regrade:
        lines += _forecast(plan, style, columns, dry_run=invocation.dry_run)
    return lines + _regrade_hint(plan, invocation, style, columns)


def _regrade_hint(plan: Plan, invocation: Invocation, style: Style, columns: int) -> list[str]:
    """Points to `regrade`, if that could save attempts that the plan would pay for again."""
    count = sum(experiment.regradable for experiment in plan.experiments)
    if plan.is_regrade or not count:
        return []
    text = ngettext(
        "The same agent has made {count:,} of these attempts before. If only checks changed, or judging "
        "failed, this gets its verdict without paying for the agent:",
        "The same agent has made {count:,} of these attempts before. If only checks changed, or judging "
        "failed, this gets their verdicts without paying for the agent:",
        count,
    )
    return [
        *wrapped(text.format(count=count), columns),
        "  " + style.paint("active", invocation.as_a("regrade")),
    ]


def _experiment(
    experiment: ExperimentPlan, style: Style, columns: int, width: int, *, regrade: bool
) -> list[str]:
    budget, forecast = known(experiment, "budget"), known(experiment, "forecast_cost")
    facts = [
        _("agent {name}").format(name=one_line(experiment.agent, 80)),
        one_line(experiment.model, 80),
        _("{provider} sandbox").format(provider=one_line(experiment.provider)) if experiment.provider else "",
        extent(experiment.evals, experiment.runs, style),
        count_words("reused", experiment.reused) if experiment.reused else "",
        _to_regrade(experiment) if regrade else _to_run(experiment),
        _("{count:,} from stored turns").format(count=experiment.to_grade) if experiment.to_grade else "",
        "" if budget is None else _("budget {amount}").format(amount=money(budget)),
    ]
    if budget is not None and forecast is not None and forecast > budget:
        over = _("forecast {amount} is over budget").format(amount=money(forecast))
        facts.append(style.paint("warning", over))
    indent = " " * (width + 4)
    body = flow(facts, columns - len(indent), style.separator)
    body += [
        style.paint("dim", line) for line in wrapped(one_line(experiment.description), columns - len(indent))
    ]
    name = "  " + style.paint("bold", one_line(experiment.id))
    if not width:
        return [name, *(indent + line for line in body)]
    return [pad(name, len(indent)) + body[0], *(indent + line for line in body[1:])]


def _to_run(experiment: ExperimentPlan) -> str:
    """How many of the experiment's attempts will run, and why, unless the title has said as much."""
    reasons = list(experiment.reasons)
    if experiment.to_run and len(reasons) == 1 and reasons != ["new"]:
        reason = one_line(translated_text(experiment, reasons[0]), 80)
        return _("{count:,} to run ({reason})").format(count=experiment.to_run, reason=reason)
    if experiment.to_run and experiment.reused:
        return _("{count:,} to run").format(count=experiment.to_run)
    return ""


def _to_regrade(experiment: ExperimentPlan) -> str:
    hopeless = experiment.to_run - experiment.regradable
    if hopeless:
        text = _("{count:,} to regrade, of which {hopeless:,} cannot be replayed")
        return text.format(count=experiment.to_run, hopeless=hopeless)
    return _("{count:,} to regrade").format(count=experiment.to_run) if experiment.to_run else ""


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
    *,
    regrade: bool,
) -> Iterator[str]:
    if experiment.reused:
        text = ngettext("{reuse} {count:,} attempt", "{reuse} {count:,} attempts", experiment.reused)
        yield indent + text.format(
            reuse=style.paint("reused", pgettext("action", "reuse")), count=experiment.reused
        )
    run = style.paint("active", pgettext("action", "regrade") if regrade else pgettext("action", "run"))
    for reason, number in sorted(experiment.reasons.items(), key=lambda item: (-item[1], item[0])):
        text = ngettext("{run} {count:,} attempt: {reason}", "{run} {count:,} attempts: {reason}", number)
        yield indent + text.format(
            run=run, count=number, reason=one_line(translated_text(experiment, reason))
        )
        evals = list(examples.get((experiment.id, reason), ()))
        names = [one_line(name, 200) for name in evals[:_EXAMPLES]]
        if len(evals) > _EXAMPLES:
            names.append(and_more(len(evals) - _EXAMPLES))
        for line in flow(names, columns - len(indent) - 2, ", "):
            yield f"{indent}  {style.paint('dim', line)}"


def _forecast(plan: Plan, style: Style, columns: int, *, dry_run: bool) -> list[str]:
    cost, duration = known(plan, "forecast_cost"), known(plan, "forecast_seconds")
    if cost is None and duration is None:
        return wrapped(_("There is no forecast: no earlier attempts to go by."), columns) if dry_run else []
    partial = _("partial: some experiments have no history") if plan.forecast_is_partial else ""
    return flow([*forecast_words(cost, duration), partial], columns, style.separator, "  ")
