"""Scores the checks that the worker could not, and adds an attempt's turns up."""

import asyncio

import grpc

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_common.text.templates import set_text, with_template
from proveout_protos.judge_pb2 import GradeRequest
from proveout_protos.model_pb2 import (
    FAILURE_SCOPE_EXPERIMENT,
    Attempt,
    Check,
    Evidence,
    Judgement,
    JudgeSettings,
)
from proveout_runner.attempt.context import RunContext
from proveout_runner.attempt.recorder import Recorder
from proveout_runner.checks.queries import answer_queries, may_take_long
from proveout_runner.evidence.cost import add_usage
from proveout_runner.model.target import JUDGE_READ, Conditions, judge_digest, judge_endpoint_key


async def ask_judge(
    recorder: Recorder, conditions: Conditions, context: RunContext, *, halts: bool = True
) -> None:
    """Scores the judge checks that have no score yet. If the judge is down, that `halts` the experiment."""
    if not (judged := unjudged(recorder.evidence)):
        return
    if not conditions.function.uses_judge:
        recorder.reads[JUDGE_READ] = judge_digest(conditions.judge)
        if key := judge_endpoint_key(conditions.judge):
            await context.workers.digest([key])
            recorder.reads[key] = context.workers.digests[key]
    async with asyncio.TaskGroup() as group:
        for check in judged:
            group.create_task(_ask_judge(check, conditions.judge, context))
    if missed := next((one for one in judged if one.judgement.is_outage and not one.optional), None):
        message = N_(
            "{reason_message} The agent's turns are stored, and the next run finishes their scoring."
        ).format(reason_message=with_template(missed.judgement.unavailable, missed.judgement.templates))
        fault = Fault("judge-unreachable", message, scope=FAILURE_SCOPE_EXPERIMENT if halts else None)
        fault.error.source.CopyFrom(missed.source)
        raise fault


def unjudged(evidence: Evidence) -> list[Check]:
    """The judge checks that have no score yet."""
    return [check for check in evidence.checks if check.HasField("judge") and not check.HasField("score")]


def add_up(attempt: Attempt, evidence: Evidence) -> None:
    """Gives the attempt the usage and cost of all turns, even those cut short. The judge's stays apart."""
    costs = []
    for turn in evidence.turns:
        reply = turn.reply
        if reply.HasField("usage"):
            add_usage(attempt.usage, reply.usage)
        if reply.HasField("cost"):
            costs.append(reply.cost)
        if reply.limit_reached:
            attempt.limit_reached = reply.limit_reached
    if costs:
        attempt.cost = sum(costs)
        attempt.cost_is_partial = any(
            turn.reply.cost_is_partial or not turn.reply.HasField("cost") for turn in evidence.turns
        )
    judgements = [check.judgement for check in evidence.checks if check.HasField("judgement")]
    attempt.judge_cost_is_partial = any(one.cost_is_partial for one in judgements)
    if judgements and not any(map(_lacks_its_cost, judgements)):
        priced = [one.cost for one in judgements if one.HasField("cost")]
        if priced:
            attempt.judge_cost = sum(priced)


def _lacks_its_cost(judgement: Judgement) -> bool:
    return (judgement.HasField("usage") or judgement.HasField("score")) and not judgement.HasField("cost")


async def answer_queries_of(recorder: Recorder) -> None:
    """Scores the checks on evidence."""
    evidence = recorder.evidence
    if not may_take_long(evidence):
        answer_queries(evidence, recorder.blobs)
        return
    # On a copy: a timeout leaves the thread running, while the attempt goes on with its evidence.
    copy = Evidence()
    copy.CopyFrom(evidence)
    await asyncio.to_thread(answer_queries, copy, dict(recorder.blobs))
    for check, answered in zip(evidence.checks, copy.checks, strict=False):
        check.CopyFrom(answered)


async def _ask_judge(check: Check, settings: JudgeSettings, context: RunContext) -> None:
    if check.optional and not settings.model:
        set_text(check.judgement, "unavailable", N_("No judge model is set under [judge] in proveout.toml."))
        return
    # Neither the judge's vendor nor its cache is to see a key that the agent printed.
    context.masker.message(check.judge)
    try:
        response = await context.judge.Grade(GradeRequest(settings=settings, query=check.judge))
    except grpc.RpcError as failure:
        fault = Fault.from_rpc(failure, "judge")
        fault.error.source.CopyFrom(check.source)
        raise fault from None
    judgement = check.judgement
    judgement.CopyFrom(response.judgement)
    if judgement.HasField("score"):
        check.score = judgement.score
    if judgement.cached:
        judgement.cost = 0.0
    else:
        charge = context.prices.charge_bills(settings.model, judgement.bills)
        judgement.cost_is_partial = charge.is_partial
        if charge.dollars is not None:
            judgement.cost = charge.dollars
    judgement.ClearField("bills")
