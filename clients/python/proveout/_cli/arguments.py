"""An argument parser that is strict about flags and helpful about mistakes, and the types of its values."""

import argparse
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

from proveout_common.text.display import plain
from proveout_common.text.i18n import N_, _

_LARGEST_COUNT = 1_000_000
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


# What argparse itself may say to a user.
_ARGPARSE_MESSAGES = (
    N_("usage: "),
    N_("options"),
    N_("show this help message and exit"),
    N_("argument %(argument_name)s: %(message)s"),
    N_("expected one argument"),
    N_("ignored explicit argument %r"),
    N_("invalid choice: %(value)r (choose from %(choices)s)"),
    N_("invalid %(type)s value: %(value)r"),
    N_("not allowed with argument %s"),
)


def translate_argparse() -> None:
    """Has argparse speak the user's language, in the whole process: it takes its words from a global."""
    vars(argparse)["_"] = lambda message: _(message) if message in _ARGPARSE_MESSAGES else message


class Parser(argparse.ArgumentParser):
    """A parser that takes flags between positionals, and no abbreviations. Positionals go to `targets`."""

    def __init__(self, prog: str, usage: str, description: str, epilog: str | None = None) -> None:
        super().__init__(
            prog, f"{prog} {usage}", description, epilog, formatter_class=_Formatter, allow_abbrev=False
        )
        self._bare_values: dict[str, str] = {}
        self._most_targets: float = 0

    def takes_targets(self, most: float = math.inf) -> None:
        self._most_targets = most

    def add_attached(self, flag: str, choices: Sequence[str], help: str) -> None:
        """Adds a flag whose value, if it has one, follows an "=". Bare, it means the first choice."""
        self.set_bare_value(flag, choices[0])
        self.add_argument(flag, choices=choices, metavar=f"[={'|'.join(choices)}]", help=help)

    def set_bare_value(self, flag: str, value: str) -> None:
        """Makes a flag's value optional. One that is given must follow an "="."""
        self._bare_values[flag] = value

    def read(self, words: Sequence[str]) -> argparse.Namespace:
        end = words.index("--") if "--" in words else len(words)
        flagged = [f"{w}={self._bare_values[w]}" if w in self._bare_values else w for w in words[:end]]
        args, targets = self.parse_known_args(flagged)
        for word in targets:
            if word.startswith("-"):
                flag = word.partition("=")[0]
                hint = suggestion(flag, self._option_string_actions)
                self.error(_("There is no flag {flag}.").format(flag=flag) + hint)
        args.targets = [*targets, *words[end + 1 :]]
        if len(args.targets) > self._most_targets:
            from proveout_common.rpc.places import without_password

            extra = args.targets[int(self._most_targets)]
            before = words[words.index(extra) - 1] if extra in words[1:] else ""
            text = _("Did not expect the argument {word!r}.")
            if before in self._bare_values:
                text = _('The value of {flag} follows an "=", as in {flag}={word}.')
            self.error(text.format(flag=before, word=without_password(extra)))
        return args

    def error(self, message: str) -> NoReturn:
        problem = _("{label}: {text}").format(label=_("error"), text=plain(message))
        advice = _("See `{command} --help`.").format(command=self.prog)
        self.exit(2, f"{problem}\n{self.format_usage()}{advice}\n")

    def format_help(self) -> str:
        """The help, with the language's own colon after argparse's heading."""
        return super().format_help().replace(f"\n{_('options')}:\n", f"\n{_('options:')}\n")


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=32)

    def _format_action_invocation(self, action: argparse.Action) -> str:
        return super()._format_action_invocation(action).replace(" [=", "[=")

    def _split_lines(self, text: str, width: int) -> list[str]:
        if text.isascii():
            return super()._split_lines(text, width)
        from proveout._cli.output.cells import wrapped

        return wrapped(text, width)


def suggestion(word: str, names: Iterable[str]) -> str:
    import difflib

    names = list(names)
    near = [name for name in names if name.startswith(word)] or difflib.get_close_matches(word, names, 1)
    return _(" Did you mean {name}?").format(name=near[0]) if near else ""


def count(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 10 and 1 <= int(text) <= _LARGEST_COUNT):
        refusal = _("{value!r} is not a whole number from 1 to {most:,}")
        raise argparse.ArgumentTypeError(refusal.format(value=text, most=_LARGEST_COUNT))
    return int(text)


def concurrency(text: str) -> int | str:
    try:
        return text if text == "auto" else count(text)
    except argparse.ArgumentTypeError:
        refusal = _("{value!r} is not a whole number from 1 to {most:,}, or auto")
        raise argparse.ArgumentTypeError(refusal.format(value=text, most=_LARGEST_COUNT)) from None


def seed(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 16):
        raise argparse.ArgumentTypeError(
            _("{value!r} is not a whole number of at most 15 digits").format(value=text)
        )
    return int(text)


def margin(text: str) -> float:
    refusal = _("{value!r} is not a rate above 0 and under 1, such as 0.05 for 5 points")
    return _number(text, lambda value: 0 < value < 1, refusal)


def timeout(text: str) -> float:
    return _number(text, lambda value: value > 0, _("{value!r} is not a number of seconds above 0"))


def dollars(text: str) -> float:
    return _number(text, lambda value: value >= 0, _("{value!r} is not a number of dollars, such as 2.50"))


def rate(text: str) -> float:
    return _number(text, lambda value: 0 <= value <= 1, _("{value!r} is not a rate from 0 to 1, such as 0.8"))


def age(text: str) -> float:
    unit = _UNITS.get(text[-1:])
    try:
        return _number(text[:-1] if unit else text, lambda value: value >= 0, "") * (unit or 1)
    except argparse.ArgumentTypeError:
        refusal = _("{value!r} is not an age such as 90s, 30m, 12h, 7d or 2w")
        raise argparse.ArgumentTypeError(refusal.format(value=text)) from None


def name(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError(_("the value is empty"))
    return text


def _number(text: str, allowed: Callable[[float], bool], refusal: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not (math.isfinite(value) and allowed(value)):
        raise argparse.ArgumentTypeError(refusal.format(value=text))
    return value
