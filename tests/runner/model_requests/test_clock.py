"""The time that does not count, when requests wait for the pace."""

import random

import pytest

from proveout_runner.model_requests.clock import RequestClock


class Time:
    now = 0.0

    def __call__(self):
        return self.now


def counted(requests):
    """The attempt's time, and the sum of the shares, for requests as (begins, is sent, ends)."""
    time, spans, shares = Time(), {}, 0.0
    clock = RequestClock(time)
    steps = sorted((at, step, number) for number, one in enumerate(requests) for step, at in enumerate(one))
    for time.now, step, number in steps:
        if step == 0:
            spans[number] = clock.begin()
        elif step == 1:
            clock.send(spans[number])
        else:
            shares += clock.end(spans[number])
    return time.now - clock.waited(), shares


@pytest.mark.parametrize(
    ("requests", "seconds", "shares"),
    [
        ([(1, 11, 14)], 4, 3),
        ([(0, 10, 13), (15, 20, 23)], 8, 6),
        # They were meant to overlap.
        ([(0, 0, 3), (0, 10, 13)], 3, 3),
        # One that waits takes nothing off those that are answered meanwhile.
        ([(0, 30, 31), (0, 0, 10), (10.0001, 10.0001, 20)], 20, 20),
    ],
)
def test_the_time_is_what_it_would_have_been_with_no_waiting(requests, seconds, shares):
    assert counted(requests) == pytest.approx((seconds, shares), abs=0.001)


def test_parallel_chains_take_the_time_of_the_longest_if_nothing_waits():
    draw = random.Random(1)
    for _ in range(50):
        requests = [(start := draw.uniform(0, 10), start, start + draw.uniform(0, 5)) for _ in range(8)]
        assert counted(requests)[0] == pytest.approx(max(end for *_, end in requests))


def test_a_try_that_met_a_rate_limit_is_taken_back():
    clock = RequestClock(time := Time())
    clock.send(span := clock.begin())
    time.now = 2
    clock.hold(span)
    time.now = 10
    clock.send(span)
    time.now = 13
    assert (clock.end(span), clock.waited()) == (3, 10)
