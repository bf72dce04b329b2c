"""What the user typed, as far as it shapes what is said to them."""

import argparse
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from proveout_common.rpc.places import without_password
from proveout_common.text.display import plain


@dataclass(frozen=True)
class Invocation:
    """The command that is running, from which the commands to suggest next are made."""

    # The arguments after the verb.
    words: Sequence[str] = ()
    results: str | None = None
    dry_run: bool = False
    verb: str = "run"
    # Those of the words that say which attempts are meant.
    scope: Sequence[str] = ()

    def command(self, *words: str) -> str:
        """A command to type that works on the same results."""
        return _typed([*words, *(["--results", self.results] if self.results else [])])

    def as_a(self, verb: str) -> str:
        """Another command on the same attempts."""
        return self.command(verb, *self.scope)

    def for_real(self) -> str:
        return self._without("--dry-run")

    def resumed(self) -> str:
        """The same run, less the flags that would pay for its finished attempts again."""
        return self._without("--force", "--keep-sandbox", "--rerun")

    def _without(self, *flags: str) -> str:
        kept = (
            word
            for before, word in zip(["", *self.words], self.words, strict=False)
            if word.partition("=")[0] not in flags and not (before == "--rerun" and before in flags)
        )
        return _typed([self.verb, *kept])


def flag_words(args: argparse.Namespace, *flags: str) -> list[str]:
    """Those of the flags that were given, with their values, for a suggested command to repeat."""
    words = []
    for flag in flags:
        given = getattr(args, flag)
        for value in given if isinstance(given, list) else filter(None, [given]):
            text = f"{value:g}" if isinstance(value, float) else str(value)
            words += [f"--{flag}"] if value is True else [f"--{flag}", text]
    return words


def _typed(words: Sequence[str]) -> str:
    return " ".join(_quoted(without_password(word)) for word in ["proveout", *words])


def _quoted(word: str) -> str:
    """A word as a shell takes it. One that a terminal cannot show gets the $'...' quotes of bash and zsh."""
    if plain(word) == word and "\t" not in word and "\n" not in word:
        return shlex.quote(word)
    escaped = (
        character
        if character.isprintable() and character not in "'\\"
        else "".join(f"\\x{byte:02x}" for byte in character.encode("utf-8", "surrogateescape"))
        for character in word
    )
    return f"$'{''.join(escaped)}'"
