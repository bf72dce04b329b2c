"""The rules of recall, on the real path and a real store, and a simulation of what they do to pass rates."""

import asyncio
import contextlib
import json
import math
import random
from collections import Counter

import pytest

from proveout_common.model_apis.formats.reading import read_request
from proveout_protos.model_pb2 import Evidence
from proveout_protos.requests_pb2 import (
    ENDING_ABANDONED,
    ENDING_BROKEN,
    ENDING_WHOLE,
    ModelRequest,
    ModelResponse,
)
from proveout_runner.evidence.cost import PriceTable
from proveout_runner.evidence.masking import Masker
from proveout_runner.model.scheduling import Ticket
from proveout_runner.model_requests import path, recall
from proveout_runner.model_requests.metering import Metering
from proveout_runner.model_requests.sameness import digest_of
from proveout_runner.store.answers import Answers
from proveout_runner.store.store import Store

URL = "http://model.test/v1/chat/completions"
SECRET = "hunter2-0123456789abcdef"
MASKER = Masker({"MY_API_KEY": SECRET}, ["MY_API_KEY"])
PRICES = PriceTable({})


class TimedOut(Exception):
    pass


class Crashed(Exception):
    pass


class Try:
    """One try at an attempt on a virtual clock. Its model says what `ask` is told to have it say."""

    def __init__(self, answers, ticket, version="", timeout=math.inf):
        self.now, self.timeout, self.sent = 0.0, timeout, 0
        self.recall = answers and recall.Recall(answers, ticket, version, 0, MASKER.text)
        self.metering = Metering(Evidence(), PRICES, lambda text: SECRET in text, reads_events=False)
        self.requests = path.Requests(
            recall=self.recall, account=self, clock=lambda: self.now, pass_time=self.pass_time
        )
        self.ids = iter(range(10**6))

    def begin(self, request):
        return self.metering.begin(request, self.now)

    def refusal(self):
        return None

    def end(self, entry, reading):
        self.metering.end(entry, reading)

    def pass_time(self, seconds):
        self.now = min(self.now + seconds, self.timeout)
        if self.now == self.timeout:
            self.requests.time_out()

    async def ask(self, *texts, says="", seconds=1.0, url=URL, response=None, **fields):
        """`texts` are the user's and the model's by turns."""
        messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
        body = json.dumps({"model": "m", "messages": messages, **fields}).encode()
        request = ModelRequest(id=str(next(self.ids)), api="chat", url=url, body=body)
        admission = await self.requests.begin(request)
        if admission.HasField("refused"):
            raise TimedOut
        if admission.HasField("recalled"):
            return json.loads(admission.recalled.body)["choices"][0]["message"]["content"]
        self.sent += 1
        await asyncio.sleep(0)
        self.pass_time(seconds)
        if self.now == self.timeout:
            raise TimedOut
        choice = {"message": {"role": "assistant", "content": says}, "finish_reason": "stop"}
        ended = ModelResponse(
            status=200, body=json.dumps({"choices": [choice]}).encode(), ending=ENDING_WHOLE
        )
        if response is not None:
            ended = response
        ended.id = request.id
        self.requests.end(ended)
        return says

    async def close(self, has_outcome=True):
        self.requests.close()
        if self.recall:
            await self.recall.close(has_outcome=has_outcome)


@pytest.fixture
async def answers(tmp_path, monkeypatch):
    monkeypatch.setattr(path, "_STOPPING_TIME", 0)
    store = Store(tmp_path / "results")
    await store.create()
    yield Answers(store, "run")
    await store.close()


@pytest.fixture
def attempt(answers):
    @contextlib.asynccontextmanager
    async def attempt(ticket=Ticket("e", "a", 0), has_outcome=True, **options):  # noqa: B008
        one = Try(answers, ticket, **options)
        with contextlib.suppress(TimedOut):
            yield one
        await one.close(has_outcome)

    return attempt


async def test_each_answer_is_given_once_in_order_and_only_to_its_own_attempt(attempt):
    async with attempt() as first:
        for text in "123":
            await first.ask("q", says=text, seconds=2)
    async with attempt() as second:
        assert [await second.ask("q", says="new") for _ in range(4)] == ["1", "2", "3", "new"]
    assert (second.sent, second.now, second.recall.recalled.requests) == (1, 7, 3)
    for ticket in (Ticket("other", "a", 0), Ticket("e", "other", 0), Ticket("e", "a", 1)):
        async with attempt(ticket) as other:
            assert await other.ask("q", says="own") == "own"


async def test_it_goes_live_at_the_first_difference_and_the_next_try_repeats_that(attempt):
    for middle, says, expected in (("b", "1", "111"), ("B", "2", "122"), ("B", "3", "122")):
        async with attempt() as one:
            assert "".join([await one.ask(text, says=says) for text in ("a", middle, "c")]) == expected


async def test_parallel_requests_are_recalled_in_any_order_beside_one_that_differs(attempt):
    async with attempt() as first:
        await asyncio.gather(*(first.ask(text, says=text) for text in "abc"))
        await first.ask("c", "c", "go on", says="more")
    async with attempt() as second:
        assert await asyncio.gather(*(second.ask(text, says="new") for text in "Bca")) == ["new", "c", "a"]
        assert await second.ask("c", "c", "go on", says="new") == "more"


def _stream(*pieces, ended=True):
    events = [{"choices": [{"index": 0, "delta": {"content": piece}}]} for piece in pieces]
    events += [{"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}] * ended
    return (
        "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode() + b"data: [DONE]\n\n" * ended
    )


@pytest.mark.parametrize(
    "response",
    [
        ModelResponse(status=500, body=b'{"error": {"message": "down"}}', ending=ENDING_WHOLE),
        ModelResponse(status=200, body=_stream("half", ended=False), ending=ENDING_BROKEN),
        ModelResponse(status=200, body=_stream("long"), ending=ENDING_WHOLE, is_cut=True),
        ModelResponse(status=200, body=_stream(SECRET), ending=ENDING_WHOLE),
        ModelResponse(status=200, body=_stream(*SECRET), ending=ENDING_WHOLE),
    ],
    ids=["error", "broken", "cut", "secret", "secret in pieces"],
)
async def test_what_is_not_a_whole_and_clean_answer_is_not_stored(attempt, answers, response):
    async with attempt() as first:
        await first.ask("q", response=response)
        await first.ask("q", says="retried")
    assert len(await answers.of(Ticket("e", "a", 0))) == 1
    async with attempt() as second:
        assert await second.ask("q", says="new") == "retried"


async def test_an_answer_that_kept_a_secret_is_drawn_again_as_one_that_leaked_it_is(attempt):
    for says, expected in (("1", "11"), ("2", "12")):
        async with attempt() as one:
            before = await one.ask("q", says=says)
            assert before + await one.ask("q", before, f"The key is {SECRET}", says=says) == expected


async def test_hanging_up_on_what_a_model_says_rules_out_the_answers_that_were_let_through(attempt):
    hung_up = ModelResponse(status=200, body=_stream("rude", ended=False), ending=ENDING_ABANDONED)
    tickets = [Ticket("e", name, 0) for name in "abc"]
    for ticket, response in zip(tickets, (None, hung_up, None), strict=True):
        async with attempt(ticket) as first:
            await first.ask("q", says="kind", response=response)
    for ticket in tickets:
        async with attempt(ticket) as second:
            assert await second.ask("q", says="new") == "new"


@pytest.mark.parametrize(("retries", "expected"), [(0, "new"), (1, "quick")])
async def test_a_clients_timeout_rules_out_the_quick_answers_unless_a_retry_made_up_for_it(
    attempt, retries, expected
):
    async with attempt() as first:
        await first.ask("q", says="quick")
    async with attempt(Ticket("e", "other", 0)) as other:
        await other.ask("q", response=ModelResponse(ending=ENDING_BROKEN, problem="ReadTimeout"))
        for _ in range(retries):
            await other.ask("q", says="quick")
    async with attempt() as second:
        assert await second.ask("q", says="new") == expected


async def test_an_agent_that_now_waits_longer_gets_an_answer_to_what_it_gave_up(attempt, answers):
    async with attempt() as first:
        await first.ask("q", seconds=0.01, response=ModelResponse(ending=ENDING_ABANDONED))
    for says in ("at last", "new"):
        async with attempt() as later:
            assert await later.ask("q", says=says) == "at last"
    assert len(await answers.of(Ticket("e", "a", 0))) == 1


@pytest.mark.parametrize("change", ["version", "endpoint"])
async def test_what_a_new_version_or_endpoint_replaced_does_not_come_back(attempt, change):
    for name, says in (("a", "1"), ("b", "2"), ("a", "3")):
        async with attempt(version=name if change == "version" else "") as one:
            url = URL.replace("model", name) if change == "endpoint" else URL
            assert await one.ask("q", says=says, url=url) == says


async def test_a_request_that_timed_out_takes_its_time_again_unless_the_try_had_no_outcome(attempt):
    async with attempt(timeout=5, has_outcome=False) as interrupted:
        await interrupted.ask("q", seconds=9)
    async with attempt(timeout=5) as first:
        await first.ask("q", seconds=9)
    async with attempt(timeout=5) as same:
        await same.ask("q", seconds=1)
    async with attempt(timeout=50) as longer:
        assert await longer.ask("q", says="at last", seconds=1) == "at last"
    assert (first.sent, same.sent, same.now, math.floor(longer.now)) == (1, 0, 5, 6)


async def test_one_conversation_on_the_server_rules_out_all_that_could_have_been(attempt, answers):
    search = {"tools": [{"type": "web_search"}]}
    async with attempt() as first:
        await first.ask("plain", says="1")
        await first.ask("may search", says="1", **search)
    async with attempt() as second:
        assert [await second.ask("plain"), await second.ask("may search", **search)] == ["1", "1"]
    async with attempt(Ticket("e", "other", 0)) as other:
        body = json.dumps({"model": "m", "input": "on", "previous_response_id": "resp_1"}).encode()
        await other.requests.begin(ModelRequest(id="x", api="responses", url=URL, body=body))
    async with attempt() as third:
        assert [await third.ask("plain"), await third.ask("may search", says="2", **search)] == ["1", "2"]


def _digest(api, **body):
    return digest_of(ModelRequest(api=api, url=URL), read_request(api, URL, body, is_certain=True))


def test_made_up_ids_and_labels_do_not_count_but_data_does():
    def gemini(call, result, arguments, **more):
        asked = {"role": "model", "parts": [{"functionCall": {"id": call, "name": "f", "args": arguments}}]}
        told = {"role": "user", "parts": [{"functionResponse": {"id": result, "name": "f", "response": {}}}]}
        return _digest("gemini", contents=[asked, told], **more)

    same = gemini("a", "a", {"id": "7"})
    assert gemini("b", "b", {"id": "7"}, metadata={"session": "new"}) == same
    assert gemini("a", "b", {"id": "7"}) != same
    assert gemini("a", "a", {"id": "8"}) != same
    assert gemini("a", "a", {"id": "7"}, generationConfig={"temperature": 1}) != same


@pytest.mark.parametrize(
    "form",
    [
        "Chunk ID: {stamp}f\nWall time: 0.{stamp} seconds\nProcess exited with code {code}\nOutput:\n{text}",
        "Exit code: {code}\nWall time: {stamp} seconds\nOutput:\n{text}",
        '{{"chunk_id":"{stamp}f","wall_time_seconds":0.{stamp},"exit_code":{code},"output":"{text}"}}',
    ],
)
def test_of_a_result_from_codex_only_the_stamp_does_not_count(form):
    def digest(stamp=1, code=0, text="Wall time: 1 seconds\n"):
        output = [{"type": "input_text", "text": form.format(stamp=stamp, code=code, text=text)}]
        return _digest(
            "responses", input=[{"type": "function_call_output", "call_id": "a", "output": output}]
        )

    assert digest(stamp=2) == digest()
    assert digest() not in (digest(code=1), digest(text="Wall time: 2 seconds\n"))


# The simulation. Wrong answers are slower than right ones, so any choice by time or by verdict shows.

EVALS, REPEATS, TIMEOUT = 200, 2, 9.5
# One wrong answer in five is outvoted, and two time the attempt out.
RATE = 0.75**5 + 5 * 0.25 * 0.75**4


async def _agent(one, draws, tool, crash_at):
    """Takes two steps with a tool, and then a vote of three on one request."""

    async def ask(*texts):
        if one.sent == crash_at:
            raise Crashed
        is_right = draws.random() < 0.75
        return await one.ask(*texts, says="yes" if is_right else "no", seconds=1 if is_right else 4)

    plan = await ask("plan")
    step = await ask("plan", plan, tool)
    votes = [await ask("plan", plan, tool, step, "answer") for _ in range(3)]
    return votes.count("yes") >= 2 and "yes" in (plan, step)


async def _simulate(answers, history):
    """For each attempt, the verdict of the last try in `history`. And how many requests that try sent."""

    async def tries(ticket):
        for number, (tool, crashes) in enumerate(history):
            draws = random.Random(f"{ticket} {number} {bool(answers)}")
            one, passed = Try(answers, ticket, timeout=TIMEOUT), False
            crash_at = draws.randrange(5) if crashes else None
            with contextlib.suppress(Crashed):
                with contextlib.suppress(TimedOut):
                    passed = await _agent(one, draws, tool, crash_at)
                await one.close()
        return passed, one.sent

    tickets = [Ticket("e", str(name), number) for name in range(EVALS) for number in range(REPEATS)]
    verdicts, sent = zip(*await asyncio.gather(*map(tries, tickets)), strict=True)
    return verdicts, sum(sent)


def _passes_by_eval(verdicts):
    return Counter(sum(verdicts[at : at + REPEATS]) for at in range(0, len(verdicts), REPEATS))


def _chi_square(a, b):
    return sum((a[passes] - b[passes]) ** 2 / (a[passes] + b[passes]) for passes in a + b)


# With two degrees of freedom, chance goes past this once in a hundred.
CRITICAL = 9.21


@pytest.mark.slow
@pytest.mark.parametrize(
    ("history", "most_sent"),
    [
        ([("old", True), ("old", True), ("old", False)], 0.5),
        ([("old", False), ("new", False)], 0.85),
        ([("old", False), ("old", False), ("old", False)], 0),
    ],
    ids=["crashes", "an edit", "timeouts"],
)
async def test_passes_are_distributed_as_without_recall(answers, history, most_sent):
    fresh, sent_without = await _simulate(None, history[-1:])
    recalled, sent = await _simulate(answers, history)
    for verdicts in (fresh, recalled):
        assert abs(sum(verdicts) / len(verdicts) - RATE) < 3 * math.sqrt(RATE * (1 - RATE) / len(verdicts))
    assert _chi_square(_passes_by_eval(fresh), _passes_by_eval(recalled)) < CRITICAL
    assert sent <= most_sent * sent_without


@pytest.mark.slow
async def test_the_simulation_finds_the_tilt_of_a_second_chance_after_a_timeout(answers, monkeypatch):
    monkeypatch.setattr(path.Requests, "time_out", lambda self: None)
    history = [("old", False)] * 3
    fresh, _ = await _simulate(None, history[-1:])
    recalled, _ = await _simulate(answers, history)
    assert _chi_square(_passes_by_eval(fresh), _passes_by_eval(recalled)) > CRITICAL
