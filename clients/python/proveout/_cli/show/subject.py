"""One attempt, as a slice is given it."""

from dataclasses import dataclass
from functools import cached_property

from proveout._cli.show.cards import Card, cards_of
from proveout._cli.show.request import Request
from proveout._cli.show.results import Results
from proveout_protos.model_pb2 import Attempt, Evidence


@dataclass(frozen=True)
class Subject:
    attempt: Attempt
    evidence: Evidence
    request: Request
    results: Results
    # With other attempts on the page, each gets less room.
    is_one_of_many: bool = False

    @cached_property
    def all_cards(self) -> list[Card]:
        return cards_of(self.evidence)

    @cached_property
    def cards(self) -> list[Card]:
        """Those that --grep or --expand picks, or else all."""
        if grep := self.request.grep:
            return [
                card
                for card in self.all_cards
                if (card.name and grep.finds(card.name)) or any(grep.finds(part.text) for part in card.parts)
            ]
        return [card for card in self.all_cards if card.is_named_by(self.request.expand or "all")]

    def blob(self, sha256: str) -> bytes:
        return b"".join(self.results.blob(sha256))

    def command(self, *flags: str) -> list[str]:
        return ["show", self.attempt.locator, *flags]


def read_subject(
    locator: str, request: Request, results: Results, *, is_one_of_many: bool = False
) -> Subject:
    found = results.attempt(locator)
    return Subject(found.attempt, found.evidence, request, results, is_one_of_many)
