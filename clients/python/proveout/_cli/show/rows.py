"""Attempts as rows of a table, and the order that puts failures first."""

from collections.abc import Sequence

from proveout._cli.output.cells import natural, table
from proveout._cli.output.wording import check_name
from proveout._cli.show.page import Page, Step
from proveout._cli.show.words import verdict_of
from proveout._json.values import known
from proveout_common.text.display import money, one_line, seconds
from proveout_common.text.i18n import _
from proveout_common.text.relaying import relayed
from proveout_protos.model_pb2 import (
    VERDICT_ERRORED,
    VERDICT_FAILED,
    VERDICT_PASSED,
    VERDICT_SKIPPED,
    Attempt,
)

_URGENCY = {VERDICT_ERRORED: 0, VERDICT_FAILED: 1, VERDICT_SKIPPED: 2, VERDICT_PASSED: 3}


def urgency(attempt: Attempt) -> int:
    return _URGENCY.get(attempt.verdict, 0)


def is_failure(attempt: Attempt) -> bool:
    return attempt.verdict not in (VERDICT_PASSED, VERDICT_SKIPPED)


def failures_first(attempt: Attempt) -> tuple[int, str]:
    return urgency(attempt), natural(attempt.eval)


def shared_names(page: Page, attempts: Sequence[Attempt]) -> list[str]:
    """A line for the eval and the experiment, where all have the same. Their rows leave those out."""
    names = {
        _("eval"): {each.eval for each in attempts},
        _("experiment"): {each.experiment for each in attempts},
    }
    shared = [
        f"{page.dim(label)} {one_line(min(values))}" for label, values in names.items() if len(values) == 1
    ]
    return [page.style.separator.join(shared)] if shared else []


def attempt_rows(page: Page, attempts: Sequence[Attempt]) -> list[str]:
    evals, experiments = ({getattr(each, field) for each in attempts} for field in ("eval", "experiment"))
    is_wide = page.width >= 100
    rows = [
        [
            f"{page.mark(verdict_of(each))} {each.locator}",
            page.name(each.experiment, page.width // 5) if len(experiments) > 1 else "",
            page.name(each.eval, page.width // 3) if len(evals) > 1 else "",
            page.dim(f"#{each.number} {_('regraded')}" if each.regraded_from else f"#{each.number}"),
            seconds(each.duration) if is_wide else "",
            money(known(each, "cost"), each.cost_is_partial) if is_wide and each.HasField("cost") else "",
            cause(page, each),
        ]
        for each in attempts
    ]
    return table(rows, right=(4, 5), indent="  ")


def cause(page: Page, attempt: Attempt) -> str:
    if attempt.verdict == VERDICT_SKIPPED:
        return page.dim(page.short(attempt.skip_reason, page.width))
    if attempt.verdict == VERDICT_PASSED:
        return ""
    if attempt.HasField("error"):
        name, details = one_line(attempt.error.code), relayed(attempt.error.message)
    else:
        name, details = check_name(attempt.failed_check), attempt.failed_check.seen
    return f"{name}  {page.dim(page.short(details, page.width))}"


def evidence_step(attempt: Attempt) -> Step:
    why = _("see the evidence of a failure") if is_failure(attempt) else _("see the evidence of an attempt")
    return ["show", attempt.locator], why
