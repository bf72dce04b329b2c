"""Answers a query: from the cache, from the same query in flight, or from the model."""

import asyncio
import contextlib
import hashlib
import json
import os
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import grpc

from proveout_common.host.logs import log
from proveout_common.model_apis.client import Completion
from proveout_common.model_apis.rejections import Cause, Rejection
from proveout_common.model_apis.responses import LENGTH, REFUSAL
from proveout_common.model_apis.upstream import plain_headers
from proveout_common.rpc.faults import Fault
from proveout_common.serving.allowances import Allowances
from proveout_common.text.i18n import N_, rewritten, sentences
from proveout_common.text.secrets import Finder, secrets_in
from proveout_common.text.templates import set_text, with_templates
from proveout_judge import context_window as window
from proveout_judge.answers import Answer, Unusable, read_answer
from proveout_judge.endpoint import Endpoint
from proveout_judge.prompts import PROBE, Prompt, prompt_for, with_reminder
from proveout_judge.target import Target, resolve
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT, Judgement, JudgeQuery, JudgeSettings

_LARGEST_QUERY = 4 * 1024 * 1024
# Characters that fit in any context window.
_ALWAYS_READ = 2000


class AnswerCache:
    """Usable answers on disk, one file each, which any number of processes may share.

    A file appears whole or not at all. A fault of the disk costs a call, never a verdict.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, digest: str) -> Answer | None:
        try:
            stored = json.loads(self._path(digest).read_bytes())
            score, reasoning = stored["score"], stored["reasoning"]
        except (OSError, ValueError, LookupError, TypeError):
            return None
        is_sound = isinstance(score, float) and 0 <= score <= 1 and isinstance(reasoning, str)
        return Answer(score, reasoning) if is_sound else None

    def put(self, digest: str, answer: Answer) -> None:
        path = self._path(digest)
        draft = path.with_suffix(f".{uuid.uuid4().hex}.part")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(json.dumps({"score": answer.score, "reasoning": answer.reasoning}), "ascii")
            os.replace(draft, path)
        except OSError as error:
            log().warning("judge-cache-unwritable", error=str(error))
            with contextlib.suppress(OSError):
                draft.unlink()

    def _path(self, digest: str) -> Path:
        return self._folder / digest[:2] / f"{digest[2:]}.json"


@dataclass
class _Flight:
    task: asyncio.Task[Judgement]
    callers: int = 0
    # Only one caller is told the usage, so that it is counted once.
    is_billed: bool = False


class Grader:
    """Grades queries, and pays for each distinct one once."""

    def __init__(
        self, environ: Mapping[str, str], cache_dir: Path | None, allowances: Allowances | None = None
    ) -> None:
        self._allowances = allowances
        self._environ = environ
        self._cache = AnswerCache(cache_dir) if cache_dir is not None else None
        self._endpoints: dict[tuple[str, str], Endpoint] = {}
        self._flights: dict[tuple[str, str], _Flight] = {}
        self._tasks: set[asyncio.Task[Judgement]] = set()
        # By the key and the headers that a request carries.
        self._finders: dict[tuple[str, ...], Finder] = {}

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for endpoint in self._endpoints.values():
            await endpoint.close()

    async def precheck(self, settings: JudgeSettings) -> None:
        """Tries the judge with a few tokens. A list of models proves neither the key nor the quota."""
        target = resolve(settings, self._environ, self._allowances)
        outcome = await self._complete(target, PROBE)
        if isinstance(outcome, Rejection) and outcome.cause is not Cause.OUTPUT_LIMIT:
            raise Fault(
                "judge-unreachable",
                sentences(
                    N_("The judge at {address} gave no completion.").format(address=target.address),
                    N_("Check `base_url` under [judge], and that the server is up."),
                    self._detail(target, outcome),
                ),
                status=grpc.StatusCode.UNAVAILABLE,
                retryable=True,
            )

    async def grade(self, settings: JudgeSettings, query: JudgeQuery) -> Judgement:
        target = resolve(settings, self._environ, self._allowances)
        if query.ByteSize() > _LARGEST_QUERY:
            reason = N_("The text is over the judge's limit of 4 MiB. Pick a part of it with `on=`.")
            return with_templates(Judgement, model=target.model, unavailable=reason)
        prompt = prompt_for(query)
        asked = [target.client.url, target.model, prompt.system, prompt.user, *plain_headers(settings)]
        if len(prompt.user) > _ALWAYS_READ:
            # A cache may hold answers under the plain digest for which nobody counted the tokens.
            asked.append("read whole")
        digest = hashlib.sha256(json.dumps(asked).encode()).hexdigest()
        name = (digest, target.key_variable)
        if name not in self._flights:
            task = asyncio.create_task(self._answer(target, prompt, f"{query.task}\n{query.text}", digest))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            self._flights[name] = _Flight(task)
        return await self._join(name)

    async def _join(self, name: tuple[str, str]) -> Judgement:
        """Waits for a query in flight, which goes on for as long as any caller waits for it."""
        flight = self._flights[name]
        flight.callers += 1
        try:
            judgement = Judgement()
            judgement.CopyFrom(await asyncio.shield(flight.task))
        finally:
            flight.callers -= 1
            if not flight.callers:
                del self._flights[name]
                flight.task.cancel()
        if flight.is_billed:
            judgement.ClearField("usage")
            judgement.ClearField("bills")
            judgement.cached = judgement.HasField("score")
        flight.is_billed = True
        return judgement

    async def _answer(self, target: Target, prompt: Prompt, graded: str, digest: str) -> Judgement:
        if self._cache and (known := await asyncio.to_thread(self._cache.get, digest)):
            return Judgement(model=target.model, score=known.score, reasoning=known.reasoning, cached=True)
        judgement = await self._ask(target, prompt, graded)
        if self._cache and judgement.HasField("score"):
            await asyncio.to_thread(self._cache.put, digest, Answer(judgement.score, judgement.reasoning))
        return judgement

    async def _ask(self, target: Target, prompt: Prompt, graded: str) -> Judgement:
        """Asks the model, and once more if its answer cannot be read."""
        judgement = Judgement(model=target.model)
        for wording in (prompt, with_reminder(prompt)):
            outcome = await self._complete(target, wording)
            if isinstance(outcome, Rejection):
                self._note_rejection(target, outcome, judgement)
                break
            _add_usage(judgement, target, outcome)
            if outcome.ending:
                set_text(
                    judgement, "unavailable", self._quoting(target, _ending(outcome.ending), outcome.text)
                )
                break
            if wording is prompt and not await self._was_read_whole(target, prompt, outcome, judgement):
                break
            try:
                answer = read_answer(outcome.text, graded)
            except Unusable as unusable:
                set_text(judgement, "unavailable", self._quoting(target, str(unusable), outcome.text))
            else:
                set_text(judgement, "unavailable", "")
                judgement.score, judgement.reasoning = answer.score, self._clean(target, answer.reasoning)
                break
        return judgement

    async def _was_read_whole(
        self, target: Target, prompt: Prompt, first: Completion, judgement: Judgement
    ) -> bool:
        """Whether the server read all of the prompt. If not, `judgement` says so.

        Where the count leaves it open, a longer prompt settles it.
        """
        size = await asyncio.to_thread(window.size_of, prompt)
        extent, usage = window.how_much_was_read(size, first.answer.usage), first.answer.usage
        if extent == "unsure":
            second = await self._complete(target, window.padded(prompt))
            if isinstance(second, Rejection):
                self._note_rejection(target, second, judgement)
                return False
            _add_usage(judgement, target, second)
            extent = "all" if window.read_the_padding(size, usage, second.answer.usage) else "part"
            usage = second.answer.usage
        if extent == "part":
            reason = N_(
                "The judge at {address} read only {tokens} tokens of {characters} characters. Give its model "
                "a larger context (for Ollama, OLLAMA_CONTEXT_LENGTH), or pick a part of the text with `on=`."
            ).format(
                address=target.address,
                tokens=f"{window.tokens_read(usage):,}",
                characters=f"{len(prompt.system) + len(prompt.user):,}",
            )
            set_text(judgement, "unavailable", reason)
        return extent == "all"

    def _note_rejection(self, target: Target, rejection: Rejection, judgement: Judgement) -> None:
        reason = N_("The judge at {address} gave no answer.").format(address=target.address)
        set_text(judgement, "unavailable", sentences(reason, self._detail(target, rejection)))
        judgement.is_outage = rejection.cause in (Cause.TRANSIENT, Cause.TIMEOUT, Cause.RATE_LIMIT)

    async def _complete(self, target: Target, prompt: Prompt) -> Completion | Rejection:
        """Sends a prompt. Raises Fault when no later call can succeed either."""
        name = (target.client.url, target.key_variable)
        if name not in self._endpoints:
            self._endpoints[name] = Endpoint(self._environ)
        outcome = await self._endpoints[name].complete(target, prompt)
        if isinstance(outcome, Rejection) and (halt := _halt(target, outcome.cause)):
            code, advice = halt
            raise Fault(
                code, sentences(advice, self._detail(target, outcome)), scope=FAILURE_SCOPE_EXPERIMENT
            )
        return outcome

    def _detail(self, target: Target, rejection: Rejection) -> str:
        detail = rewritten(rejection.detail, lambda text: _excerpt(self._clean(target, text)))
        wait = rejection.retry_after
        return detail + f" (It asked for a wait of {wait:g} s.)" if wait else detail

    def _quoting(self, target: Target, reason: str, reply: str) -> str:
        return reason + f" It wrote: {_excerpt(self._clean(target, reply))}" if reply.strip() else reason

    def _clean(self, target: Target, text: str) -> str:
        """Masks keys in what a server said, which reaches the cache before the runner can mask it."""
        keys = (target.client.destination.key, *target.client.own_headers.values())
        if keys not in self._finders:
            self._finders[keys] = finder = Finder()
            for name, value in [*self._environ.items(), *(("", key) for key in keys)]:
                for secret in secrets_in(name, value, is_key=value in keys):
                    finder.add(secret)
        return self._finders[keys].mask(text).encode("utf-8", "replace").decode()


def _add_usage(judgement: Judgement, target: Target, completion: Completion) -> None:
    judgement.bills.append(completion.answer.bill(target.address))
    for bucket, tokens in completion.answer.usage.ListFields():
        setattr(judgement.usage, bucket.name, getattr(judgement.usage, bucket.name) + tokens)
    if judgement.HasField("usage"):
        judgement.usage.requests += 1


def _ending(reason: str) -> str:
    if reason in LENGTH:
        return N_("The judge reached its token limit before it finished its answer.")
    if reason in REFUSAL:
        return N_("The judge refused to grade the text.")
    message = N_("The judge stopped for the reason {reason}, before it finished its answer.")
    return message.format(reason=repr(reason))


def _halt(target: Target, cause: Cause) -> tuple[str, str] | None:
    where, variable = target.address, target.key_variable
    if cause is Cause.KEY and not variable:
        message = N_("The judge at {address} wants a key. Name its variable in `api_key_env`.")
        return "judge-key-missing", message.format(address=where)
    if cause is Cause.KEY:
        message = N_("The judge at {address} rejected the key in {variable}. Check that key.")
        return "judge-key-rejected", message.format(address=where, variable=variable)
    if cause is Cause.QUOTA:
        message = N_("The judge's account at {address} has no quota left. Add credit, and run again.")
        return ("judge-quota-empty", message.format(address=where))
    if cause is Cause.MODEL:
        advice = N_(
            'The judge at {address} does not know the model "{model}". Check `model` and `base_url`.'
        ).format(address=where, model=target.model)
        return "judge-model-unknown", advice
    return None


def _excerpt(text: str) -> str:
    line = " ".join(text[:4000].split())
    return line if len(line) <= 400 else f"{line[:400]}…"
