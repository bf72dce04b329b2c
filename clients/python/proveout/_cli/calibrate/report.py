"""A calibration as lines for a terminal or a log."""

from collections.abc import Iterator, Sequence

from proveout._cli.output.cells import titled_table, wrapped
from proveout._cli.output.invocation import Invocation
from proveout._cli.output.terminal import Style
from proveout._cli.output.wording import defused
from proveout._json.calibration import label_counts
from proveout_common.text.display import one_line, percent
from proveout_common.text.i18n import _, ngettext
from proveout_common.text.relaying import relayed
from proveout_protos.runner_pb2 import CalibrateResponse, Calibration, CorrectedRate, Estimate

_MOST_LOCATORS = 6


def report_lines(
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
            lines = wrapped(relayed(judge.refusal.message), width)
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
        yield _("{label}: {text}").format(label=name, text=relayed(rate.refusal.message))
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
