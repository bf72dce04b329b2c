"""Decides whether a budget has room for one more attempt, counting those in flight."""

from typing import NamedTuple

# Sums of floats fall just short: eight times 0.1 must spend a budget of 0.8.
ROUNDING = 1e-9
# After this many attempts with no cost, and none with one, a budget holds nothing back.
MOST_UNPRICED = 3
# With no estimate, this many may be in flight, and as many more for each that has ended.
_FIRST_WAVE = 2


class Spending(NamedTuple):
    """What the attempts of one experiment that have ended cost."""

    dollars: float = 0.0
    # How many showed what an attempt costs, and how many came to their end with no cost to show.
    priced: int = 0
    unpriced: int = 0

    def plus(self, other: "Spending") -> "Spending":
        return Spending(
            self.dollars + other.dollars, self.priced + other.priced, self.unpriced + other.unpriced
        )


class Budget(NamedTuple):
    dollars: float
    # The cost of one attempt, going by stored ones that were made under the same conditions.
    estimate: float | None = None

    def is_spent(self, dollars: float) -> bool:
        return dollars >= self.dollars - ROUNDING

    def has_room(self, spending: Spending, in_flight: int) -> bool:
        """Whether something will be left once the attempts in flight have cost what is expected."""
        if not spending.priced and spending.unpriced >= MOST_UNPRICED:
            return True
        # Little by little, since the first to end are the quickest, and so often the cheapest.
        ended = spending.priced and spending.priced + spending.unpriced
        if self.estimate is None and in_flight >= _FIRST_WAVE * (1 + ended):
            return False
        mean = spending.dollars / spending.priced if spending.priced else 0.0
        return not self.is_spent(spending.dollars + in_flight * max(mean, self.estimate or 0.0))
