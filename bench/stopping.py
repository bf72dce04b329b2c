"""How often `compare --run` is wrong, and how much it saves: its real scheduler, on made-up agents.

The saving counts every attempt that started, those still under way at the stop included.
"""

import random
import statistics
import sys

from measuring import CHECKOUT

sys.path.insert(0, str(CHECKOUT))

from proveout_protos.runner_pb2 import FINDING_BETTER, FINDING_EQUIVALENT, FINDING_WORSE
from tests.support.paired import rivals, run_paired

EVALS = 500
TRIALS = 1000
# The true difference, and the margin.
CASES = ((0.0, 0.0), (0.1, 0.0), (0.2, 0.0), (0.3, 0.0), (0.0, 0.15), (0.15, 0.15))
MOST_WRONG = 0.05


def simulate(difference: float, margin: float, *, spread: bool) -> tuple[float, float, float]:
    """The shares of right and of wrong answers, and the median saving."""
    generator = random.Random(f"{difference} {margin} {spread}")
    rates = (0.5 - difference / 2, 0.5 + difference / 2)
    truth = FINDING_BETTER if difference else FINDING_EQUIVALENT
    right, wrong, savings = 0, 0, []
    for _ in range(TRIALS):
        ended = run_paired(rivals(generator, EVALS, rates, spread=spread), EVALS, margin=margin)
        right += ended.finding == truth
        wrong += ended.finding in {FINDING_BETTER, FINDING_WORSE, FINDING_EQUIVALENT} - {truth}
        savings.append(1 - len(ended.started) / (2 * EVALS))
    return right / TRIALS, wrong / TRIALS, statistics.median(savings)


def main() -> int:
    print(f"{TRIALS} comparisons a row, of {EVALS} evals, 10 attempts at once")
    print("evals        difference  margin   right   wrong  median saving")
    holds = True
    for spread in (False, True):
        for difference, margin in CASES[:4] if spread else CASES:
            right, wrong, saving = simulate(difference, margin, spread=spread)
            kind = "easy or hard" if spread else "all alike"
            print(
                f"{kind:13}{difference:10}{margin or '-':>8}{right:8.1%}{wrong:8.1%}{saving:15.0%}",
                flush=True,
            )
            holds &= wrong <= MOST_WRONG and (difference < 0.2 or saving >= 0.5)
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
