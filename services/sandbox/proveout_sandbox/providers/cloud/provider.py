"""A provider whose sandboxes are a cloud's machines. The SDK is imported only when there is a key for it."""

import asyncio
import contextlib
import importlib.util
import pkgutil
import re
import sys
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from proveout_common.rpc import variables
from proveout_common.rpc.faults import Fault, backoff
from proveout_common.text.i18n import N_, sentences
from proveout_common.text.templates import with_templates
from proveout_common.text.truncation import start_of
from proveout_protos.guest_pb2 import Start
from proveout_protos.model_pb2 import SandboxSettings
from proveout_protos.sandbox_pb2 import PrepareResponse, ProviderStatus, SandboxInfo
from proveout_sandbox import faults
from proveout_sandbox.mounts import Archives, Mounting
from proveout_sandbox.provider import GuestStream, Listed, NewSandbox
from proveout_sandbox.providers.cloud.service import Machine, Offer, Record, Service, Trouble
from proveout_sandbox.providers.cloud.setup import install_guest, start_guest, upload_mounts
from proveout_sandbox.providers.cloud.text_stream import TextStream
from proveout_sandbox.threads import in_thread

_ABOUT_AN_IMAGE = re.compile(r"\b(?:image|template)", re.IGNORECASE)
_ABSENT = re.compile(r"not.found|not.exist|no access|have access", re.IGNORECASE)
_RENEWALS_PER_TERM = 4
_TERM_VARIABLE = "PROVEOUT_CLOUD_TERM_SECONDS"
_TERM, _LONGEST_TERM = 45, 1800
_TRIES = 4
_CHECK_TIMEOUT = 20.0
_SHELL = "proveout_sandbox.providers.cloud.shell"
_Result = TypeVar("_Result")


class Renewal:
    """Keeps a machine's end a short term ahead, so that it is billed only while its broker holds it."""

    def __init__(self, machine: Machine, term: float, explain: Callable[[Exception], Trouble]) -> None:
        # Why the last renewal failed, if it did while the machine still ran.
        self.failure: Trouble | None = None
        self._explain = explain
        self._stopping = asyncio.Event()
        self._task = asyncio.create_task(self._renew(machine, term))

    async def stop(self) -> None:
        """Stops renewing. A request in flight is awaited, or it could undo a longer lifetime."""
        self._stopping.set()
        await asyncio.wait([self._task])

    async def _renew(self, machine: Machine, term: float) -> None:
        interval = term / _RENEWALS_PER_TERM
        while not await self._stops_within(interval / 4 if self.failure else interval):
            try:
                async with asyncio.timeout(interval):
                    await machine.live_for(term)
                self.failure = None
            except Exception as error:
                if not (trouble := self._explain(error)).is_gone:
                    self.failure = trouble

    async def _stops_within(self, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), seconds)
        return self._stopping.is_set()


@dataclass
class _Held:
    record: Record
    machine: Machine
    renewal: Renewal
    mounting: list[str] = field(default_factory=list)
    stream: TextStream | None = None

    async def let_go(self) -> None:
        await self.renewal.stop()
        if self.stream:
            self.stream.close()
            await asyncio.wait([self.stream.finished])


class CloudProvider(Mounting):
    max_creating = 10

    def __init__(self, offer: Offer, environ: Mapping[str, str]) -> None:
        self._offer = offer
        self._environ = environ
        self._failures = Failures(offer, environ)
        self._archives = Archives()
        self._loaded: Service | None = None
        self._loading = asyncio.Lock()
        self._held: dict[str, _Held] = {}
        self._parting: set[asyncio.Task[None]] = set()

    async def prepare(self, settings: SandboxSettings, *, dry_run: bool) -> PrepareResponse:
        self._offer.check(settings)
        self._term()
        self._archives.look_again(settings.mounts)
        service = await self.service()
        with self._failing_as(self._failures.of_account):
            await self._persist(service.greet)
            image_id = await self._persist(lambda: service.image_id(settings.image))
        at_once = self._offer.concurrency
        return PrepareResponse(image_id=image_id, default_concurrency=at_once, capacity=at_once)

    async def create(self, sandbox: NewSandbox) -> Start:
        settings = sandbox.settings
        self._offer.check(settings)
        service, workdir = await self.service(), settings.workdir or "/workspace"
        record = Record(
            sandbox.id, sandbox.owner, workdir, settings.user, dict(sandbox.labels), time.time(), self._term()
        )
        with self._failing_as(lambda trouble: self._failures.of_create(trouble, settings.image)):
            machine = await service.create(record, settings)
        held = self._held[sandbox.id] = _Held(record, machine, Renewal(machine, record.term, service.explain))
        with self._failing_as(self._failures.of_start):
            image_user = await install_guest(machine)
            held.mounting = await upload_mounts(machine, self._archives, settings.mounts)
        return Start(workdir=workdir, user=settings.user or image_user)

    async def connect(self, sandbox_id: str) -> GuestStream:
        held = self._held[sandbox_id]
        with self._failing_as(self._failures.of_start):
            guest = await start_guest(held.machine, held.mounting)
        held.stream = TextStream(guest, lambda error: self.loss(error, held.renewal.failure))
        return held.stream

    async def keep(self, sandbox_id: str, expires_at: float) -> SandboxInfo:
        held = self._held[sandbox_id]
        await held.renewal.stop()
        with self._failing_as(self._failures.of_keep):
            expires_at = await self._keep_for_most_of(held, expires_at - time.time())
        # The broker closes the stream. If it ended first, the sandbox would seem lost.
        if stream := self._held.pop(sandbox_id).stream:
            self._parting.add(stream.finished)
            stream.finished.add_done_callback(self._parting.discard)
        return self._info(held.record, expires_at)

    async def destroy(self, sandbox_id: str) -> None:
        service = await self.service()
        with self._failing_as(self._failures.of_destroy):
            if held := self._held.pop(sandbox_id, None):
                await held.let_go()
                await held.machine.destroy()
            else:
                await service.destroy(sandbox_id)

    async def list(self) -> Sequence[Listed]:
        if not self._offer.has_key(self._environ):
            return []
        service = await self.service()
        with self._failing_as(self._failures.of_account):
            found = await self._persist(service.list)
        return [
            Listed(self._info(one.record, one.expires_at), one.record.owner, one.has_stopped) for one in found
        ]

    async def check(self) -> ProviderStatus:
        if lack := self._lack():
            return lack
        service = await self.service()
        try:
            async with asyncio.timeout(_CHECK_TIMEOUT):
                await service.greet()
        except Exception as error:
            return self._failures.status(service.explain(error))
        detail = N_("{cloud} accepts the key.").format(cloud=self._offer.title)
        return with_templates(ProviderStatus, usable=True, isolates=True, detail=detail)

    async def close(self) -> None:
        self._archives.close()
        await asyncio.gather(*self._parting)
        if self._loaded:
            await self._loaded.close()

    async def service(self) -> Service:
        async with self._loading:
            if not self._loaded:
                if lack := self._lack():
                    raise faults.unusable(lack)
                self._loaded = (await in_thread(pkgutil.resolve_name, self._offer.service))(self._environ)
        assert self._loaded
        return self._loaded

    def loss(self, error: Exception, renewal: Trouble | None = None) -> Fault:
        """What an error of the SDK means for a sandbox that was in use."""
        if not self._loaded:
            raise error
        return self._failures.of_stream(self._loaded.explain(error), renewal)

    def _lack(self) -> ProviderStatus | None:
        offer, detail = self._offer, ""
        remedies = []
        if not offer.has_key(self._environ):
            detail = N_("There is no key for {cloud}.").format(cloud=offer.title)
            remedies.append(offer.key_remedy)
        elif not all(re.fullmatch("[!-~]+", secret) for secret in offer.secrets(self._environ)):
            message = N_("The key for {cloud} holds a space, a line break or a character that is not ASCII.")
            detail = message.format(cloud=offer.title)
            remedies.append(offer.key_remedy)
        if not _is_installed(offer.package):
            detail = N_("The SDK of {cloud} is not installed.").format(cloud=offer.title)
            remedies.insert(0, N_("Run `pip install 'proveout[{extra}]'`.").format(extra=offer.name))
        return (
            with_templates(ProviderStatus, detail=detail, remedy=sentences(*remedies)) if remedies else None
        )

    def _term(self) -> float:
        return min(variables.number(self._environ, _TERM_VARIABLE, _TERM, least=2), _LONGEST_TERM)

    async def _keep_for_most_of(self, held: _Held, seconds: float) -> float:
        """Keeps a machine for as much of the time as its plan allows.

        A plan limits a machine's life, and neither cloud says to what.
        """
        service = await self.service()

        async def ask() -> float:
            return await held.machine.keep_until(time.time() + seconds)

        while True:
            try:
                return await self._persist(ask)
            except Exception as error:
                if service.explain(error).status != 400 or seconds <= held.record.term:
                    raise
            seconds *= 0.75

    async def _persist(self, call: Callable[[], Awaitable[_Result]]) -> _Result:
        """Retries a call that is safe to repeat, and that the broker does not repeat."""
        service = await self.service()
        for retry in range(_TRIES - 1):
            try:
                return await call()
            except Exception as error:
                trouble = service.explain(error)
                if isinstance(error, Fault) or not trouble.may_pass:
                    raise
            await asyncio.sleep(max(backoff(retry, first=0.5), trouble.retry_after))
        return await call()

    @contextlib.contextmanager
    def _failing_as(self, fault: Callable[[Trouble], Fault]) -> Iterator[None]:
        try:
            yield
        except Fault:
            raise
        except Exception as error:
            assert self._loaded
            raise fault(self._loaded.explain(error)) from None

    def _info(self, record: Record, expires_at: float | None) -> SandboxInfo:
        info = SandboxInfo(
            id=record.id,
            workdir=record.workdir,
            labels=record.labels,
            created_at=record.created_at,
            expires_at=expires_at,
        )
        if expires_at is not None:
            who = "root" if record.user else "default"
            shell = [sys.executable, "-P", "-m", _SHELL]
            info.enter_argv.extend([*shell, self._offer.name, record.id, record.workdir or "/", who])
        return info


class Failures:
    """Turns a cloud's errors into Faults: which halt an experiment, and which are worth another try."""

    def __init__(self, offer: Offer, environ: Mapping[str, str]) -> None:
        self._offer = offer
        self._secrets = offer.secrets(environ)

    def status(self, trouble: Trouble) -> ProviderStatus:
        if trouble.may_pass:
            message = N_("{cloud} is busy or cannot be reached ({reason}).")
            remedy = N_("Check the network, or try again later.")
        elif trouble.status == 402:
            message, remedy = N_("{cloud} refused the account ({reason})."), N_("Check its plan and billing.")
        else:
            message, remedy = N_("{cloud} refused the key ({reason})."), self._offer.key_remedy
        return with_templates(ProviderStatus, detail=self._say(message, trouble), remedy=remedy)

    def of_account(self, trouble: Trouble) -> Fault:
        return faults.unusable(self.status(trouble), retryable=trouble.may_pass)

    def of_create(self, trouble: Trouble, image: str) -> Fault:
        if trouble.may_pass:
            return self.of_start(trouble)
        if _ABOUT_AN_IMAGE.search(trouble.said) and (trouble.status == 404 or _ABSENT.search(trouble.said)):
            message = N_("{cloud} has no template or image {image} that this key may use ({reason}).")
            return faults.halting("image-not-found", self._say(message, trouble, image=repr(image[:300])))
        if trouble.status in (400, 422):
            message = N_("{cloud} refused the sandbox's settings ({reason}).")
            return faults.bad_setting(self._say(message, trouble))
        return self.of_account(trouble)

    def of_start(self, trouble: Trouble) -> Fault:
        message = N_("{cloud} could not start the sandbox ({reason}).")
        fault = faults.create_failed(self._say(message, trouble))
        fault.error.failure_class.retry_after = trouble.retry_after
        return fault

    def of_stream(self, trouble: Trouble, renewal: Trouble | None) -> Fault:
        """The Fault for a broken stream. `renewal` is why the sandbox's life was last not extended."""
        if renewal:
            message = N_("The sandbox ended because {cloud} did not extend its life ({reason}).")
            return faults.lost(self._say(message, renewal))
        if trouble.is_gone:
            message = N_(
                "The sandbox was killed from outside, or lived as long as your plan on {cloud} allows."
            )
        else:
            message = N_("The connection to the sandbox on {cloud} broke ({reason}).")
        return faults.lost(self._say(message, trouble))

    def of_keep(self, trouble: Trouble) -> Fault:
        message = N_("{cloud} did not keep the sandbox ({reason}).")
        return Fault("sandbox-keep-failed", self._say(message, trouble))

    def of_destroy(self, trouble: Trouble) -> Fault:
        message = N_("{cloud} did not remove the sandbox ({reason}).")
        return faults.destroy_failed(self._say(message, trouble))

    def _say(self, message: str, trouble: Trouble, **more: str) -> str:
        reason = trouble.said
        for secret in self._secrets:
            reason = reason.replace(secret, "[masked]")
        reason = start_of(" ".join(reason.split()), 500).rstrip(".")
        return message.format(cloud=self._offer.title, reason=reason, **more)


def _is_installed(package: str) -> bool:
    try:
        return importlib.util.find_spec(package) is not None
    except ImportError:
        return False
