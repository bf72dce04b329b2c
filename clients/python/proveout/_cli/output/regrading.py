"""Regrading in words: when it would save a run, and which verdicts it changed."""

from collections import Counter

from proveout._cli.output.cells import clip, table, wrapped
from proveout._cli.output.invocation import Invocation
from proveout._cli.output.style import Style
from proveout._cli.output.wording import and_more, cause, verdict_word
from proveout._json.runs import DIVERGED, VERDICT_NAMES, has_new_verdict
from proveout_common.text.display import one_line
from proveout_common.text.i18n import _, ngettext
from proveout_protos.model_pb2 import VERDICT_ERRORED, VERDICT_FAILED, Attempt, Verdict
from proveout_protos.runner_pb2 import Plan

_MOST_LISTED = 50


def regrade_hint(plan: Plan, invocation: Invocation, style: Style, columns: int) -> list[str]:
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


class Regraded:
    """Gathers a run's newly regraded attempts."""

    def __init__(self) -> None:
        self.refused = 0
        self._count = 0
        self._changes: Counter[tuple[Verdict.ValueType, Verdict.ValueType]] = Counter()
        self._listed: list[Attempt] = []

    def add(self, attempt: Attempt) -> None:
        if not attempt.regraded_from or attempt.reused:
            return
        if attempt.error.code == DIVERGED:
            self.refused += 1
            return
        self._count += 1
        if has_new_verdict(attempt):
            self._changes[attempt.previous_verdict, attempt.verdict] += 1
            if len(self._listed) < _MOST_LISTED:
                self._listed.append(Attempt.FromString(attempt.SerializeToString()))

    def lines(self, style: Style, columns: int) -> list[str]:
        lines = self._changed(style, columns) if self._count else []
        if self.refused:
            text = ngettext(
                "{count:,} attempt could not be replayed. Its original stays in the store.",
                "{count:,} attempts could not be replayed. Their originals stay in the store.",
                self.refused,
            )
            lines += wrapped(text.format(count=self.refused), columns)
        return lines

    def _changed(self, style: Style, columns: int) -> list[str]:
        changed = self._changes.total()
        title = _("Verdicts that changed: {changed:,} of {count:,}").format(
            changed=changed, count=self._count
        )
        rows = [
            [
                _change(one.previous_verdict, one.verdict, style),
                one.locator,
                one_line(f"{one.experiment} {one.eval} #{one.number}", 200),
                style.paint("dim", cause(one)[0]) if one.verdict in (VERDICT_FAILED, VERDICT_ERRORED) else "",
            ]
            for one in sorted(self._listed, key=lambda one: (one.experiment, one.eval, one.number))
        ]
        lines = [style.paint("bold", title), *table(rows, indent="  ")]
        if changed > len(rows):
            totals = _(", ").join(
                f"{count:,} {_change(*kind, style)}" for kind, count in self._changes.items()
            )
            text = _("{more} (--json has all). In all: {totals}")
            lines.append("  " + text.format(more=and_more(changed - len(rows)), totals=totals))
        return [clip(line, columns, style.ellipsis) for line in lines]


def _change(old: Verdict.ValueType, new: Verdict.ValueType, style: Style) -> str:
    arrow = "→" if style.unicode else "->"
    return f"{verdict_word(old)} {arrow} {style.paint(VERDICT_NAMES[new], verdict_word(new))}"
