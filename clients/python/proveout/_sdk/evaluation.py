"""The `@evaluation` decorator, and what it declares."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from proveout._project import arguments
from proveout._project.arguments import DeclarationError, judge_settings
from proveout_common.text.i18n import N_

if TYPE_CHECKING:
    from proveout._sdk.context import Context

Settings = Mapping[str, Any]

Case: TypeAlias = Mapping[str, Any]
"""One row of an eval function's cases."""

EvalBody: TypeAlias = "Callable[[Context], object] | Callable[[Context, Any], object]"

# Where a module's globals list the evals that its top level made, even those whose name was bound again.
DECLARED = "__proveout_evals__"


@dataclass(frozen=True)
class Package:
    """What an eval brings with it when it is a folder of files, such as a Harbor task, and not code."""

    # Laid over the experiment's sandbox settings.
    sandbox: Settings
    # Those of each verifier that is unlike the agent's sandbox.
    verifiers: Sequence[Settings]
    # Gives the digests that stand for it in a fingerprint, by name.
    parts: Callable[[], dict[str, str]]

    def environments(self, function_id: str, base: Settings) -> dict[str, Settings]:
        """Its sandboxes in an experiment. The experiment's variables and setup are for the agent alone."""
        kept = {key: value for key, value in base.items() if key not in ("image", "dockerfile", "workdir")}
        if self.sandbox.get("network") is False:
            kept.pop("reach", None)
        env = {**base.get("env", {}), **self.sandbox["env"]}
        offline = {"network": False} if base.get("network") is False else {}
        return {environment_name(function_id): {**kept, **self.sandbox, "env": env}} | {
            environment_name(function_id, number): {**settings, **offline}
            for number, settings in enumerate(self.verifiers)
        }


def environment_name(function_id: str, verifier: int | None = None) -> str:
    return f"(task) {function_id}" if verifier is None else f"(verifier {verifier}) {function_id}"


@dataclass(frozen=True, eq=False)
class Evaluation:
    """An eval function and its settings. Calling it calls the function."""

    function: Callable[..., Any]
    cases: Sequence[Case] | None = field(default=None, repr=False)
    key: str | Callable[[Case], object] | None = None
    tags: tuple[str, ...] = ()
    timeout: float | None = None
    setup: Callable[..., Any] | None = None
    teardown: Callable[..., Any] | None = None
    judge: Mapping[str, Any] | None = None
    environment: str | None = None
    reference: object = None
    reporters: tuple[object, ...] = ()
    package: "Package | None" = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


@overload
def evaluation(function: EvalBody, /) -> Evaluation: ...


@overload
def evaluation(
    *,
    cases: Iterable[Case] | None = None,
    key: str | Callable[[Case], object] | None = None,
    tags: Iterable[str] = (),
    timeout: float | None = None,
    setup: "EvalBody | None" = None,
    teardown: "EvalBody | None" = None,
    judge: str | Mapping[str, object] | None = None,
    environment: str | None = None,
    reference: object = None,
    reporters: Sequence[object] = (),
) -> Callable[[EvalBody], Evaluation]: ...


@arguments.spellchecked("@evaluation")
def evaluation(
    function: "EvalBody | None" = None,
    /,
    *,
    cases: Iterable[Case] | None = None,
    key: str | Callable[[Case], object] | None = None,
    tags: Iterable[str] = (),
    timeout: float | None = None,
    setup: "EvalBody | None" = None,
    teardown: "EvalBody | None" = None,
    judge: str | Mapping[str, object] | None = None,
    environment: str | None = None,
    reference: object = None,
    reporters: Sequence[object] = (),
) -> Evaluation | Callable[[EvalBody], Evaluation]:
    """Makes a function of `t` an eval or, with `cases`, a function of `t` and `case` one eval for each row.

    Args:
        cases: Any iterable of mappings, such as the result of `load_cases`.
        key: The column, or a function of the row, that ends each eval's id. By default, the row's number.
        tags: Labels for `--tag` to select by.
        timeout: Seconds for one attempt, unless the experiment or the command line sets them.
        setup: Runs before the function, in each attempt.
        teardown: Runs after the function, however it ended.
        judge: A model's name, or a mapping of `[judge]` keys to lay over the project's.
        environment: Which of the sandbox's `environments` to run in.
        reference: A solution that is known to be right, for `proveout check`: a reply, a dict of files,
            a Path to upload, a list with one for each turn, a function of the case that gives any of
            these, or a function of `message` and `ctx` that acts as an agent does.
        reporters: Reporters that hear of this function's attempts only.
    """
    if key is not None and cases is None:
        raise DeclarationError(N_("key names each of the cases, but there are none. Pass cases too."), "key")
    if not (key is None or isinstance(key, str) or callable(key)):
        raise arguments.wrong("key", "a column's name or a function of the row", key)
    settings: dict[str, Any] = {
        "cases": arguments.optional(list_cases, "cases", cases),
        "key": key,
        "tags": arguments.texts("tags", tags),
        "timeout": arguments.optional(arguments.positive, "timeout", timeout),
        "setup": arguments.optional(arguments.function, "setup", setup),
        "teardown": arguments.optional(arguments.function, "teardown", teardown),
        "judge": arguments.optional(judge_settings, "judge", judge),
        "environment": arguments.optional(arguments.text, "environment", environment),
        "reference": reference,
        "reporters": arguments.reporters("reporters", reporters),
    }

    def decorate(body: EvalBody) -> Evaluation:
        if isinstance(body, Evaluation):
            raise DeclarationError(N_("This function is an eval already. Use @evaluation once."))
        if not callable(body):
            raise DeclarationError("@evaluation takes its settings by name, as in @evaluation(cases=rows).")
        return declare(Evaluation(body, **settings))

    return decorate if function is None else decorate(function)


def list_cases(name: str, cases: object) -> list[Case]:
    if isinstance(cases, str | os.PathLike):
        message = N_("cases must be rows, not a path. Write cases=load_cases({path}).")
        raise DeclarationError(message.format(path=repr(os.fspath(cases))), name)
    if not isinstance(cases, Iterable) or isinstance(cases, Mapping | bytes):
        raise arguments.wrong(name, "an iterable of mappings", cases)
    rows = list(cases)
    for number, row in enumerate(rows):
        if not isinstance(row, dict | Mapping):
            message = N_("Each case must be a mapping, but case {number} is of type {kind}.")
            raise DeclarationError(message.format(number=number, kind=type(row).__name__), name)
    if not rows:
        raise DeclarationError(N_("cases is empty, so this eval would never run. Give it a row."), name)
    return rows


def declare(declared: Evaluation) -> Evaluation:
    """Lists an eval in the module whose top level is running, where the worker will look for it."""
    frame: FrameType | None = sys._getframe()
    while frame and not (frame.f_code.co_name == "<module>" and frame.f_code.co_filename[:1] != "<"):
        frame = frame.f_back
    if frame:
        frame.f_globals.setdefault(DECLARED, []).append((declared, frame.f_lineno))
    return declared
