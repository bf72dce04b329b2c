"""`show --history`: attempts under the runs that made them, newest first."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from proveout._cli.output.cells import flow
from proveout._cli.show.page import Page
from proveout._cli.show.request import Request
from proveout._cli.show.results import Results
from proveout._cli.show.rows import attempt_rows, evidence_step, failures_first, shared_names
from proveout._cli.show.words import attempts_counted, moment, tally, verdict_of
from proveout_common.text.display import one_line
from proveout_common.text.i18n import _, ngettext
from proveout_protos.model_pb2 import Attempt
from proveout_protos.runner_pb2 import RunRecord

_MOST_RUNS = 12
_MOST_ATTEMPTS = 36


@dataclass
class _Made:
    """What one run added to the store."""

    started_at: float = float("inf")
    verdicts: Counter[str | None] = field(default_factory=Counter)
    attempts: list[Attempt] = field(default_factory=list)

    def add(self, attempt: Attempt) -> None:
        self.started_at = min(self.started_at, attempt.started_at)
        self.verdicts[verdict_of(attempt)] += 1
        self.attempts.append(attempt)
        if len(self.attempts) > 8 * _MOST_ATTEMPTS:
            self.keep(_MOST_ATTEMPTS)

    def keep(self, most: int) -> None:
        self.attempts = sorted(self.attempts, key=failures_first)[:most]


def history_page(page: Page, attempts: Iterable[Attempt], request: Request, results: Results) -> None:
    runs: defaultdict[str, _Made] = defaultdict(_Made)
    for attempt in attempts:
        runs[attempt.run].add(attempt)
    verdicts = sum((made.verdicts for made in runs.values()), Counter[str | None]())
    newest = sorted(runs, key=lambda run: -runs[run].started_at)[:_MOST_RUNS]
    for run in newest:
        runs[run].keep(_MOST_ATTEMPTS // len(newest))
    shown = [attempt for run in newest for attempt in runs[run].attempts]
    rows, records = iter(attempt_rows(page, shown)), results.runs()

    page.heading(attempts_counted(verdicts.total()), tally(verdicts))
    page.add(*shared_names(page, shown))
    for run in newest:
        made = runs[run]
        _add_run(page, run, made, records.get(run, RunRecord()))
        page.add(*(next(rows) for _attempt in made.attempts))
        page.more(made.verdicts.total() - len(made.attempts))
    if older := len(runs) - len(newest):
        page.gap()
        page.left_out(
            ngettext("{count} older run", "{count} older runs", older).format(count=f"{older:,}"), (), 0
        )

    steps = [evidence_step(min(shown, key=lambda attempt: failures_first(attempt)[0]))]
    if verdicts.total() > len(shown):
        steps.append((["show", *request.scope_words(), "--json"], _("list every attempt")))
    page.next(steps)


def _add_run(page: Page, run: str, made: _Made, record: RunRecord) -> None:
    commit = _("commit {commit}, with changes") if record.dirty else _("commit {commit}")
    facts = [
        page.style.paint("bold", moment(record.started_at or made.started_at)),
        tally(made.verdicts),
        page.dim(_("run {run}").format(run=one_line(run))),
        page.dim(commit.format(commit=one_line(record.commit[:7]))) if record.commit else "",
    ]
    page.gap()
    page.add(*flow(facts, page.width, page.style.separator, "  "))
