"""The latest attempts of one eval or of a few, failures first."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator

from proveout._cli.output.summary import summary_table
from proveout._cli.show.page import Page
from proveout._cli.show.request import Request
from proveout._cli.show.results import Results
from proveout._cli.show.rows import attempt_rows, evidence_step, failures_first, shared_names
from proveout._cli.show.words import attempts_counted, tally, verdict_of
from proveout_common.text.i18n import _
from proveout_protos.model_pb2 import Attempt

MOST_ATTEMPTS = 40


def attempts_page(page: Page, attempts: Iterable[Attempt], request: Request, results: Results) -> None:
    verdicts: Counter[str | None] = Counter()

    def tallied() -> Iterator[Attempt]:
        for attempt in attempts:
            verdicts[verdict_of(attempt)] += 1
            yield attempt

    shown = heapq.nsmallest(MOST_ATTEMPTS, tallied(), key=failures_first)
    for summary in results.summaries:
        # For one eval, the rows say all that there is to say of its repeats.
        if summary.evals == 1:
            summary.ClearField("pass_at")
            summary.ClearField("pass_all")
    page.add(*summary_table(results.summaries, page.width, page.style))
    page.heading(attempts_counted(verdicts.total()), tally(verdicts))
    page.add(*shared_names(page, shown), *attempt_rows(page, shown))
    page.more(verdicts.total() - len(shown))

    scope = ["show", *request.scope_words()]
    steps = [evidence_step(shown[0]), ([*scope, "--history"], _("see earlier attempts too"))]
    if verdicts.total() > len(shown):
        steps.append(([*scope, "--json"], _("list every attempt")))
    page.next(steps)
