"""Works out which experiments run which evals, and under which settings."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from proveout_common.model_apis.upstream import judge_for
from proveout_common.results.selection import selects
from proveout_common.text.i18n import N_, sentences
from proveout_protos.runner_pb2 import ProjectSettings, RunOptions
from proveout_protos.worker_pb2 import Catalog, EvalFunction, ExperimentSpec, SandboxSpec, Selection
from proveout_runner.model.agent_spec import check_agent
from proveout_runner.model.faults import invalid, nothing_selected
from proveout_runner.model.target import Conditions, Eval

MOST_ATTEMPTS = 10_000_000


@dataclass(frozen=True, slots=True)
class Scope:
    """One experiment's share of a run: its evals, and the settings that hold for them."""

    spec: ExperimentSpec
    runs: int
    budget: float | None
    early_exit: bool
    evals: Sequence[Eval]
    # By function id.
    conditions: dict[str, Conditions]


def find_scopes(
    catalog: Catalog, selection: Selection, options: RunOptions, settings: ProjectSettings
) -> list[Scope]:
    """The scope of each selected experiment that takes a selected eval.

    Raises a Fault if anything that was asked for does not exist, or nothing is selected.
    """
    experiments = select_experiments(catalog, selection)
    if not experiments:
        problem = N_("There is no experiment. Add a file to experiments/, or run `proveout init`.")
        raise nothing_selected(problem)
    evals = select_evals(catalog, selection)
    if not evals and selection.tags:
        known = [tag for function in catalog.functions for tag in function.tags]
        problem = N_("No selected eval has the tag {tag}.").format(tag=repr(selection.tags[0]))
        raise nothing_selected(sentences(problem, _hint(selection.tags[0], known)))
    if not evals:
        problem = N_("There is no eval. Add a function with @evaluation to evals/, or run `proveout init`.")
        raise nothing_selected(problem)
    scopes = [scope for spec in experiments if (scope := scope_of(spec, evals, options, settings)).evals]
    if not scopes:
        names = ", ".join(spec.id for spec in experiments)
        problem = N_("The `evals` setting of {experiments} lets none of the selected evals through.")
        raise nothing_selected(problem.format(experiments=names))
    if (total := sum(len(scope.evals) * scope.runs for scope in scopes)) > MOST_ATTEMPTS:
        message = N_("This run would have {count} attempts; the limit is {most}. Lower `runs`.").format(
            count=f"{total:,}", most=f"{MOST_ATTEMPTS:,}"
        )
        raise invalid("too-many-attempts", message)
    return scopes


def select_experiments(catalog: Catalog, selection: Selection) -> list[ExperimentSpec]:
    known = [spec.id for spec in catalog.experiments]
    _require_matches(N_("experiment"), selection.experiments, known, catalog.other_experiments)
    return [spec for spec in catalog.experiments if selects(selection.experiments, spec.id)]


def select_evals(catalog: Catalog, selection: Selection) -> list[Eval]:
    evals = [one for function in catalog.functions for one in _evals_of(function)]
    if prefixes := list(selection.evals):
        _require_matches(N_("eval"), prefixes, [one.id for one in evals], catalog.other_evals)
        evals = [one for one in evals if selects(prefixes, one.id)]
    if tags := set(selection.tags):
        evals = [one for one in evals if tags.intersection(one.function.tags)]
    return evals


def scope_of(
    spec: ExperimentSpec, evals: Sequence[Eval], options: RunOptions, settings: ProjectSettings
) -> Scope:
    check_agent(spec)
    if spec.HasField("evals"):
        ids, prefixes = set(spec.evals.ids), list(spec.evals.prefixes)
        evals = [one for one in evals if one.id in ids or (prefixes and selects(prefixes, one.id))]
    functions = {one.function.id: one.function for one in evals}
    strict = options.strict if options.HasField("strict") else spec.strict
    return Scope(
        spec,
        runs=int(_first("runs", options, spec) or 1),
        budget=_first("budget", options, spec),
        early_exit=options.early_exit if options.HasField("early_exit") else spec.early_exit,
        evals=evals,
        conditions={
            name: Conditions(
                spec,
                function,
                timeout=_first("timeout", options, spec, function, settings),
                strict=strict,
                sandbox=_sandbox(spec, function),
                judge=judge_for(settings.judge, function.judge),
            )
            for name, function in functions.items()
        },
    )


def _evals_of(function: EvalFunction) -> Iterable[Eval]:
    name = function.id
    if not function.has_cases:
        return [Eval(name, function, 0, "")]
    rows = zip(function.case_keys, function.case_digests, strict=True)
    return (Eval(f"{name}/{key}", function, case, digest) for case, (key, digest) in enumerate(rows))


def _first(
    field: str, *sources: RunOptions | ExperimentSpec | EvalFunction | ProjectSettings
) -> float | None:
    """The field's value in the first source that sets it."""
    return next((getattr(source, field) for source in sources if source.HasField(field)), None)  # type: ignore[arg-type]


def _sandbox(spec: ExperimentSpec, function: EvalFunction) -> SandboxSpec | None:
    if function.environment in spec.environments:
        return spec.environments[function.environment]
    return spec.sandbox if spec.HasField("sandbox") else None


def _require_matches(kind: str, prefixes: Sequence[str], ids: Sequence[str], others: Sequence[str]) -> None:
    for prefix in prefixes:
        if not any(selects([prefix], name) for name in ids):
            # At the depth that was typed, so that a slip in a folder's name finds the folder.
            depth = prefix.rstrip("/").count("/") + 1
            near = {"/".join(name.split("/")[:depth]) for name in (*ids[:20_000], *others)}
            hint = _hint(prefix, near) or N_("`proveout list` shows what there is.")
            problem = N_("No {kind_words} is called {prefix}, or lies under it.")
            raise nothing_selected(sentences(problem.format(kind_words=kind, prefix=repr(prefix)), hint))


def _hint(typed: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(typed, sorted(known), n=1)
    return N_("Did you mean {name}?").format(name=repr(nearest[0])) if nearest else ""
