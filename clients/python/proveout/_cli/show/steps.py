"""The commands worth typing after a look at one attempt, the likeliest first."""

from proveout._cli.show.page import Step
from proveout._cli.show.rows import is_failure
from proveout._cli.show.subject import Subject
from proveout_common.text.i18n import _

_MOST_SLICES = 3


def attempt_steps(subject: Subject) -> list[Step]:
    attempt, evidence, request = subject.attempt, subject.evidence, subject.request
    slices = [
        (name, why)
        for name, why, is_useful in (
            ("timing", _("see where the time went"), attempt.error.code == "timeout"),
            ("execution", _("read what the agent said and did"), evidence.turns or evidence.commands),
            (
                "diff",
                _("see what the agent changed"),
                evidence.diff.patch_sha256 and not evidence.diff.unavailable,
            ),
            ("trace", _("see the agent's spans"), evidence.spans),
            ("source", _("see the checks in the eval's code"), evidence.sources),
        )
        if is_useful and (name not in request.slices or (name == "execution" and request.picks_cards))
    ]
    steps: list[Step] = []
    calls = [card for card in subject.all_cards if card.status]
    if calls and (failure := calls[-1]).status == "failed" and is_failure(attempt) and not request.expand:
        steps.append(
            (subject.command("--execution", "--expand", failure.id), _("read the last call, which failed"))
        )
    elif request.slices == ["execution"] and subject.all_cards and not request.picks_cards:
        steps.append((subject.command("--execution", "--expand", "all"), _("read every card in full")))
    steps += [(subject.command(f"--{name}"), why) for name, why in slices[:_MOST_SLICES]]
    if request.slices:
        return [*steps[:_MOST_SLICES], (subject.command(), _("see the attempt on one screen"))]
    if attempt.kept_sandbox:
        steps.append((["sandbox", "enter", attempt.kept_sandbox], _("look inside its sandbox")))
    if attempt.HasField("error"):
        steps.append((["run", attempt.experiment, attempt.eval], _("run it again")))
    if len(steps) <= _MOST_SLICES:
        steps.append((subject.command("--json"), _("see all the evidence, unshortened")))
    return steps
