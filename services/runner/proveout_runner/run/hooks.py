"""Runs the experiments' setup and teardown hooks.

A teardown is recorded as owed before its setup begins, so that a later run makes up for a killed one.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_common.text.templates import message_of, new_error, new_warning, set_message
from proveout_protos import worker_pb2 as worker
from proveout_protos.model_pb2 import Error
from proveout_runner.attempt.deadline import tear_down
from proveout_runner.run.planning import Prepared
from proveout_runner.store.leases import LeaseHolder
from proveout_runner.workers.link import WorkerLink, WorkerLost

_DOUBT_INTERVAL = 0.5


class Hooks:
    def __init__(self, prepared: Prepared, holder: LeaseHolder) -> None:
        self._specs = {spec.id: spec for spec in prepared.catalog.experiments}
        self._workers, self._store, self._feed = prepared.workers, prepared.store, prepared.feed
        self._holder = holder
        # What the hooks read counts for every attempt of their experiment: path → digest.
        self.reads: dict[str, dict[str, str]] = {}

    async def set_up(self, experiment: str) -> Error | None:
        """Runs the experiment's setup. Returns the error that its attempts get, if it failed."""
        spec = self._specs[experiment]
        try:
            if spec.has_teardown:
                await self._store.call(lambda: self._holder.owe_teardown(spec.id))
            if spec.has_setup:
                message = N_("Running the setup of {experiment}.").format(experiment=experiment)
                with self._feed.waiting("hook", message):
                    link = self._workers.set_up_on[spec.id] = await self._workers.shared()
                    await self._invoke(link, spec.id, worker.USER_FUNCTION_EXPERIMENT_SETUP)
        except WorkerLost as lost:
            return _setup_failed(new_error("", "The worker " + await self._workers.pool.fate(lost.link)))
        except Fault as fault:
            return _setup_failed(fault.error)
        return None

    async def tear_down(self, experiment: str) -> None:
        await self._tear_down(self._specs[experiment])

    async def _tear_down(self, spec: worker.ExperimentSpec, link: WorkerLink | None = None) -> None:
        async def step() -> None:
            on = link or await self._workers.shared()
            await self._invoke(on, spec.id, worker.USER_FUNCTION_EXPERIMENT_TEARDOWN)

        if not spec.has_teardown:
            return
        message = N_("Running the teardown of {experiment}.").format(experiment=spec.id)
        with self._feed.waiting("teardown", message):
            await self._warn_if_it_fails(spec.id, step)
        await self._settle(spec.id)

    async def recover(self) -> None:
        """Runs the teardowns that killed runs still owed, once it is known which of the silent are dead."""
        while await self._store.call(self._holder.doubts_a_teardown):
            await asyncio.sleep(_DOUBT_INTERVAL)
        for experiment in await self._store.call(self._holder.adopt_teardowns):
            message = N_(
                "An earlier run was killed before the teardown of {experiment}, so it is run now."
            ).format(experiment=experiment)
            self._feed.warn(new_warning("teardown-recovered", message, key=message))
            if experiment in self._specs:
                await self.tear_down(experiment)
            else:
                await self._recover_unselected(experiment)
            await self._settle(experiment)

    async def _recover_unselected(self, experiment: str) -> None:
        """Tears down on a worker of its own, so that an experiment that no longer loads stops no run."""

        async def step() -> None:
            describe = worker.Describe(selection=worker.Selection(experiments=[experiment]))
            async with self._workers.lone(describe) as (link, catalog):
                spec = next((spec for spec in catalog.experiments if spec.id == experiment), None)
                if spec is None:
                    raise Fault("nothing-selected", "the experiment no longer exists.")
                await self._tear_down(spec, link)

        await self._warn_if_it_fails(experiment, step)

    async def _warn_if_it_fails(self, experiment: str, step: Callable[[], Awaitable[None]]) -> None:
        if warning := await tear_down(N_("The teardown of {experiment}").format(experiment=experiment), step):
            self._feed.warn(warning)

    async def _settle(self, experiment: str) -> None:
        # If the store has failed, the teardown stays owed and the next run repeats it.
        with contextlib.suppress(Fault):
            await self._store.call(lambda: self._holder.settle_teardown(experiment))

    async def _invoke(self, link: WorkerLink, experiment: str, hook: worker.UserFunction.ValueType) -> None:
        message, pending = link.call()
        message.invoke.function, message.invoke.experiment = hook, experiment
        call = message.call
        try:
            result = await pending
        except asyncio.CancelledError:
            await self._workers.stop_call(link, 0, call, lambda: 0.0)
            raise
        if result.HasField("error"):
            raise Fault.of(result.error)
        self.reads[experiment] = {path: digest for path, digest in result.reads.items() if digest}


def _setup_failed(cause: Error) -> Error:
    error = Error()
    error.CopyFrom(cause)
    error.code, error.phase = "experiment-setup-failed", "experiment.setup"
    message = N_("The experiment's setup failed: {cause_message}")
    set_message(error, message.format(cause_message=message_of(cause)))
    error.ClearField("failure_class")
    return error
