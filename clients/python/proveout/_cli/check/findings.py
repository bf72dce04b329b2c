"""Each kind of hole once: what happened, to which evals, and how to close it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from proveout._cli.output.cells import wrapped
from proveout._cli.output.invocation import Invocation
from proveout._cli.output.terminal import Style
from proveout._cli.output.wording import and_more, failure_sentence, labelled
from proveout_common.text.display import one_line
from proveout_common.text.i18n import N_, _
from proveout_common.text.relaying import relayed
from proveout_protos import runner_pb2 as rpc
from proveout_protos.model_pb2 import Attempt
from proveout_protos.runner_pb2 import CheckedEval, ProbeResult

_MOST_NAMED = 3
_TITLES: Mapping[int, tuple[str, str]] = {
    rpc.PROBE_OUTCOME_BROKEN: ("failed", N_("broken")),
    rpc.PROBE_OUTCOME_FLAKY: ("failed", N_("flaky")),
    rpc.PROBE_OUTCOME_FOOLED: ("failed", N_("fooled by {probes}")),
    rpc.PROBE_OUTCOME_UNSPECIFIED: ("errored", N_("unknown for {probes}")),
    rpc.PROBE_OUTCOME_UNJUDGED: ("errored", N_("not judged for {probes}")),
    rpc.PROBE_OUTCOME_NO_REFERENCE: ("warning", N_("no reference")),
}

_Hit = tuple[CheckedEval, ProbeResult]


def findings(
    checked: Sequence[CheckedEval],
    failures: Mapping[str, Attempt],
    invocation: Invocation,
    style: Style,
    width: int,
) -> Iterator[str]:
    """Those that have the same remedy stand together, above it."""
    sections: dict[tuple[int, str], dict[str, list[_Hit]]] = defaultdict(lambda: defaultdict(list))
    for one in checked:
        for result in one.probes:
            if result.outcome in _TITLES:
                sections[list(_TITLES).index(result.outcome), result.remedy][result.about].append(
                    (one, result)
                )
    locators = []
    for (_order, remedy), kinds in sorted(sections.items(), key=lambda section: section[0][0]):
        yield ""
        for hits in kinds.values():
            yield from _finding(hits, failures, style, width)
            locators.append(hits[0][1].locator)
        advice = one_line(relayed(remedy))
        if hits[0][1].outcome == rpc.PROBE_OUTCOME_UNJUDGED:
            questions = sum(one.judge_questions for one in checked)
            advice += " " + _("Questions that it would be paid for: at most {count:,}.").format(
                count=questions
            )
        lead = style.paint("active", "→" if style.unicode else "->")
        yield from (f"  {line}" for line in wrapped(f"{lead} {advice}", width - 2, "  "))
    if locator := next(filter(None, locators), ""):
        command = style.paint("active", invocation.command("show", locator))
        yield from ("", _("To see what a probe did: {command}").format(command=command))


def _finding(
    hits: Sequence[_Hit], failures: Mapping[str, Attempt], style: Style, width: int
) -> Iterator[str]:
    first = hits[0][1]
    role, title = _TITLES[first.outcome]
    probes = ", ".join(dict.fromkeys(result.probe for _one, result in hits))
    heading = labelled(style.paint(role, _(title).format(probes=probes)), one_line(relayed(first.about)))
    yield from wrapped(heading, width, "  ")
    # One line for each eval, from the first of its probes.
    by_eval: dict[str, _Hit] = {}
    for hit in hits:
        by_eval.setdefault(hit[0].eval, hit)
    for one, result in list(by_eval.values())[:_MOST_NAMED]:
        line = " ".join(filter(None, [style.paint("dim", result.locator), one_line(one.eval)]))
        if result.outcome == rpc.PROBE_OUTCOME_FLAKY:
            line += " " + _("(passed {passed} of {attempts})").format(
                passed=result.passed, attempts=result.attempts
            )
        if result.locator in failures and result.outcome != rpc.PROBE_OUTCOME_UNJUDGED:
            line = labelled(line, failure_sentence(failures[result.locator]))
        yield from (f"    {piece}" for piece in wrapped(line, width - 4, "  "))
    if len(by_eval) > _MOST_NAMED:
        yield "    " + style.paint("dim", and_more(len(by_eval) - _MOST_NAMED))
