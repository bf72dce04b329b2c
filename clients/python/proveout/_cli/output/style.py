"""The colours and signs that a terminal can show."""

from dataclasses import dataclass

_CODES = {
    "bold": "1",
    "dim": "2",
    "passed": "32",
    "failed": "31",
    "errored": "35",
    "warning": "33",
    "active": "36",
    "reused": "34",
    "skipped": "33",
}

# Each sign, and what stands for it where the encoding has only ASCII.
_SIGNS = {
    "passed": ("✓", "+"),
    "failed": ("✗", "x"),
    "errored": ("!", "!"),
    "warning": ("▲", "*"),
    "waiting": ("◦", "-"),
    "ellipsis": ("…", "..."),
    "separator": (" · ", ", "),
    "times": ("×", "x"),
    "range": ("–", "-"),
    "spinner": ("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏", "|/-\\"),
}


@dataclass(frozen=True)
class Style:
    colour: bool = False
    unicode: bool = False

    def paint(self, role: str, text: str) -> str:
        return f"\x1b[{_CODES[role]}m{text}\x1b[0m" if self.colour and text else text

    def sign(self, name: str) -> str:
        return _SIGNS[name][not self.unicode]

    def mark(self, role: str) -> str:
        return self.paint(role, self.sign(role))

    @property
    def ellipsis(self) -> str:
        return self.sign("ellipsis")

    @property
    def separator(self) -> str:
        return self.paint("dim", self.sign("separator"))


PLAIN = Style()
