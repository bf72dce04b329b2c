"""`proveout calibrate`: holds the judge against a file of labels, or writes a sample to label."""

import argparse
import csv
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence

from proveout._cli.output.cells import titled_table, wrapped
from proveout._cli.output.files import destination, safe_cell
from proveout._cli.output.invocation import Invocation, flag_words
from proveout._cli.output.terminal import Style, look, print_json, print_lines
from proveout._cli.output.wording import defused
from proveout._client.connection import Connection
from proveout._formats.labels import read_labels
from proveout._json.calibration import calibration_object, label_counts
from proveout._project.text import is_encoding
from proveout._sdk.wire import wire_text
from proveout_common.rpc.faults import Fault
from proveout_common.text.display import one_line, percent
from proveout_common.text.i18n import _, ngettext
from proveout_common.text.templates import translated_message
from proveout_protos.runner_pb2 import (
    CalibrateRequest,
    CalibrateResponse,
    Calibration,
    CorrectedRate,
    Estimate,
    SampleAttemptsRequest,
    SampleAttemptsResponse,
)
from proveout_protos.worker_pb2 import Selection

_MOST_LOCATORS = 6


def calibrate(args: argparse.Namespace) -> int:
    if not args.targets:
        message = _("Name a file of labels. To start one: proveout calibrate labels.csv --sample 100")
        raise Fault("usage", message)
    selection = Selection(experiments=map(wire_text, args.exp), evals=map(wire_text, args.eval))
    if args.encoding is not None and (args.sample or not is_encoding(args.encoding)):
        raise Fault("usage", _("--encoding names the encoding of labels to read, such as cp1252 or gbk."))
    if args.sample:
        return _sample(args, selection)
    if args.seed is not None:
        raise Fault("usage", _("{flag} needs {other}.").format(flag="--seed", other="--sample"))
    labels, unlabelled = read_labels(args.targets[0], args.check or "", args.encoding)
    with Connection.here(args.results) as connection:
        response = connection.runner.Calibrate(CalibrateRequest(labels=labels, selection=selection))
    if args.json:
        print_json(calibration_object(response, unlabelled))
    else:
        print_lines(_report_lines(response, unlabelled, Invocation(results=args.results), *look()))
    parts = [part for judge in response.judges for part in (judge, *judge.experiments)]
    return int(any(part.HasField("refusal") for part in parts))


def _sample(args: argparse.Namespace, selection: Selection) -> int:
    name, check = args.targets[0], wire_text(args.check or "")
    request = SampleAttemptsRequest(selection=selection, size=args.sample, seed=args.seed, check=check)
    with Connection.here(args.results) as connection:
        count = _write_sample(name, lambda: connection.runner.SampleAttempts(request), check)
    if args.json:
        print_json({"file": name, "attempts": count})
        return 0
    text = ngettext("Wrote {count} attempt to {file}.", "Wrote {count} attempts to {file}.", count)
    narrowing = flag_words(args, "exp", "eval")
    print_lines(
        [
            text.format(count=f"{count:,}", file=one_line(name)),
            _("Write pass or fail as each row's label: does the text meet the criteria? Then:"),
            f"  {Invocation(results=args.results).command('calibrate', name, *narrowing)}",
        ]
    )
    return 0


def _write_sample(name: str, draw: Callable[[], Iterable[SampleAttemptsResponse]], check: str) -> int:
    """Writes attempts to a new file for a person to label, and returns how many."""
    suffix = os.path.splitext(name)[1].lower()
    if suffix not in (".csv", ".jsonl"):
        raise Fault("usage", _("The name of a sample must end in .csv or .jsonl."))
    if os.path.lexists(name):
        message = _("{file} exists, and may hold labels. Name a new file, or leave out --sample to read it.")
        raise Fault("file-exists", message.format(file=name))
    rows = [_row(drawn, check) for drawn in draw()]
    with destination(name, is_csv=suffix == ".csv") as out:
        if suffix == ".jsonl":
            out.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        else:
            csv.writer(out).writerows([list(rows[0]), *(map(safe_cell, row.values()) for row in rows)])
    return len(rows)


def _row(drawn: SampleAttemptsResponse, check: str) -> dict[str, str]:
    """An attempt as a row. The experiment is left out, so that it cannot sway whoever labels."""
    queries = drawn.queries
    return {
        "locator": drawn.locator,
        "label": "",
        **({"check": check} if check else {}),
        "eval": drawn.eval,
        "criteria": "\n".join(f"{query.kind}: {one}" for query in queries for one in query.criteria),
        "task": _once(query.task for query in queries),
        "text": _once(query.text for query in queries),
    }


def _once(texts: Iterable[str]) -> str:
    return "\n\n".join(dict.fromkeys(filter(None, texts)))


def _report_lines(
    response: CalibrateResponse, unlabelled: int, invocation: Invocation, style: Style, width: int
) -> Iterator[str]:
    for index, judge in enumerate(response.judges):
        yield from [""] if index else []
        yield from (style.paint("bold", line) for line in wrapped(_title(judge), width))
        yield from ("", *_error_rates(judge, style))
        if judge.experiments:
            yield from ("", *_pass_rates(judge.experiments, style))
        if notes := list(_notes(judge)):
            yield from ("", *(line for note in notes for line in wrapped(note, width, "  ")))
        if judge.HasField("refusal"):
            lines = wrapped(translated_message(judge.refusal), width)
            yield from ("", *(style.paint("failed", line) for line in lines))
    if unlabelled:
        text = ngettext("{count} row has no label yet.", "{count} rows have no label yet.", unlabelled)
        yield from ("", text.format(count=f"{unlabelled:,}"))
    if mistakes := [one for judge in response.judges for one in (*judge.false_passes, *judge.false_fails)]:
        command, why = invocation.command("show", mistakes[0]), _("read the judge's reasoning")
        yield from ("", _("Next:"), f"  {style.paint('active', command)}  {style.paint('dim', f'# {why}')}")


def _title(judge: Calibration) -> str:
    text = _("The judge {model}, on {check}") if judge.check else _("The judge {model}")
    return text.format(model=_quote(judge.model), check=_quote(judge.check))


def _error_rates(judge: Calibration, style: Style) -> list[str]:
    passes, fails = label_counts(judge)
    agreed = judge.true_passes + judge.true_fails
    rows = [
        [_("agreement"), *_figures(judge.agreement), f"{agreed:,}/{passes + fails:,}", _("all")],
        [_("sensitivity"), *_figures(judge.sensitivity), f"{judge.true_passes:,}/{passes:,}", "pass"],
        [_("specificity"), *_figures(judge.specificity), f"{judge.true_fails:,}/{fails:,}", "fail"],
    ]
    return _table(["", "", _("95% interval"), _("agreed"), _("label")], rows, style)


def _pass_rates(rates: Sequence[CorrectedRate], style: Style) -> list[str]:
    rows = [
        [_quote(rate.experiment), _figures(rate.observed)[0], *_figures(rate.corrected), f"{rate.evals:,}"]
        for rate in rates
    ]
    titles = [_("experiment"), _("judge passed"), _("corrected"), _("95% interval"), _("evals")]
    return _table(titles, rows, style)


def _notes(judge: Calibration) -> Iterator[str]:
    for locators, text in (
        (judge.false_passes, _("Passed, but labelled fail ({count}): {locators}")),
        (judge.false_fails, _("Failed, but labelled pass ({count}): {locators}")),
    ):
        if locators:
            some = " ".join([*locators[:_MOST_LOCATORS], *["..."] * (len(locators) > _MOST_LOCATORS)])
            yield text.format(count=f"{len(locators):,}", locators=some)
    for rate in judge.experiments:
        yield from _cautions(rate, sum(label_counts(judge)))


def _cautions(rate: CorrectedRate, labels: int) -> Iterator[str]:
    name = _quote(rate.experiment)
    if rate.HasField("refusal"):
        yield _("{label}: {text}").format(label=name, text=translated_message(rate.refusal))
    if rate.HasField("corrected") and rate.labelled < labels:
        yield _(
            "{experiment}: {count} of the {labels} labels are of these results. The corrected rate holds "
            "only if the judge was asked the same of the others, and errs as often on them."
        ).format(experiment=name, count=f"{rate.labelled:,}", labels=f"{labels:,}")
    if rate.unscored:
        yield _("{experiment}: attempts left out because this judge did not score them: {count}.").format(
            experiment=name, count=f"{rate.unscored:,}"
        )
    if rate.overruled:
        yield _(
            "{experiment}: these rates are for the judge's part alone. "
            "Attempts that it passed and something else failed: {count}."
        ).format(experiment=name, count=f"{rate.overruled:,}")


def _figures(estimate: Estimate) -> list[str]:
    if not estimate.interval:
        return ["-", "-"]
    low, high = map(percent, estimate.interval)
    return [percent(estimate.value), _("{low} to {high}").format(low=low, high=high)]


def _table(titles: list[str], rows: list[list[str]], style: Style) -> list[str]:
    return titled_table([titles, *rows], style, right=range(1, len(titles)))


def _quote(text: str) -> str:
    return defused(one_line(text, 200))
