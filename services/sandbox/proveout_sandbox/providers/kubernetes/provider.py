"""The kubernetes provider: a Pod whose first process is the guest, and that ends when the guest does."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Coroutine, Hashable, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, Generic, TypeVar

from proveout_common.host.processes import own_identity
from proveout_common.rpc.faults import Fault, backoff
from proveout_common.text.i18n import N_
from proveout_common.text.templates import with_templates
from proveout_protos.guest_pb2 import Start
from proveout_protos.model_pb2 import Mount, SandboxSettings
from proveout_protos.sandbox_pb2 import PrepareResponse, ProviderStatus, SandboxInfo
from proveout_sandbox import faults
from proveout_sandbox.mounts import Archives, Mounting
from proveout_sandbox.network_policy import is_online
from proveout_sandbox.provider import GuestStream, Listed, NewSandbox
from proveout_sandbox.providers.janitor import Janitor
from proveout_sandbox.providers.kubernetes import manifest, status
from proveout_sandbox.providers.kubernetes.images import Image, survey
from proveout_sandbox.providers.kubernetes.policies import check_closed
from proveout_sandbox.providers.kubernetes.settings import (
    GUEST_IMAGE,
    ClusterSettings,
    read_settings,
    unavailable,
)
from proveout_sandbox.providers.kubernetes.status import may_pass, recognise
from proveout_sandbox.sandbox import new_id
from proveout_sandbox.threads import in_thread

if TYPE_CHECKING:
    from proveout_sandbox.providers.kubernetes.pods import Pods

_Answer = TypeVar("_Answer")
_GOOD_FOR = 60.0
_LEAST_MEMORY = 16 * 1024 * 1024
# Of a sandbox's lifetime. Giving up before the attempt does lets it know the cause.
_SHARE_FOR_STARTING = 0.8
_SURVEY_TRIES = 3
_SURVEY_SECONDS = 60.0


class KubernetesProvider(Mounting):
    # Most of a Pod's start is waiting, and a cluster has many nodes to do it on.
    max_creating = 128

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._opened: tuple[ClusterSettings, Pods] | None = None
        self._opening = asyncio.Lock()
        self._janitor: Janitor | None = None
        self._surveys = Recent[Image]()
        self._policies = Recent[list[Any]]()
        self._archives = Archives()
        # By name and id.
        self._images: dict[tuple[str, str], Image] = {}
        self._planned: dict[str, tuple[object, Image, float, Sequence[Mount]]] = {}

    async def prepare(self, settings: SandboxSettings, *, dry_run: bool) -> PrepareResponse:
        await self._check(settings)
        self._archives.look_again(settings.mounts)
        if dry_run:
            digest = settings.image.partition("@")[2]
            return PrepareResponse(image_id=digest, default_concurrency=20)
        return PrepareResponse(image_id=(await self._image(settings)).id, default_concurrency=20)

    async def create(self, sandbox: NewSandbox) -> Start:
        """Only plans the Pod. Making it may take minutes, which is for `wait_until_started`."""
        settings = sandbox.settings
        await self._check(settings)
        cluster, _ = await self._open()
        image = self._images.get((settings.image, sandbox.image_id)) or await self._image(settings)
        if image.id != sandbox.image_id:
            raise _image_changed(settings.image)
        workdir = settings.workdir or (image.workdir if image.workdir.strip("/") else "/workspace")
        pod = manifest.manifest(sandbox, cluster, image=image.reference, workdir=workdir)
        seconds = min(cluster.start_seconds, math.ceil(_SHARE_FOR_STARTING * sandbox.lifetime) or math.inf)
        self._planned[sandbox.id] = pod, image, seconds, settings.mounts
        return Start(workdir=workdir, user=settings.user or image.user)

    async def wait_until_started(self, sandbox_id: str) -> None:
        pod, image, seconds, mounts = self._planned.pop(sandbox_id)
        archives = [await self._archives.archive(mount.source) for mount in mounts]
        if not image.is_in(await self._start(sandbox_id, pod, seconds, archives)):
            raise _image_changed(image.reference)

    async def connect(self, sandbox_id: str) -> GuestStream:
        _, pods = await self._open()
        return await pods.connect(sandbox_id)

    async def keep(self, sandbox_id: str, expires_at: float) -> SandboxInfo:
        _, pods = await self._open()
        change = {"metadata": {"annotations": {manifest.EXPIRY: str(math.ceil(expires_at))}}}
        try:
            pod = await pods.api.call("PATCH", f"{pods.api.pods}/{manifest.pod_name(sandbox_id)}", change)
        except Fault as fault:
            raise Fault("sandbox-keep-failed", f"The sandbox could not be kept: {fault}") from None
        if not (listed := recognise(pod, pods.api.credentials.kubectl)) or status.has_ended(pod):
            raise status.cause_of_end(pod)
        del pods.requested[sandbox_id]
        return listed.info

    async def destroy(self, sandbox_id: str) -> None:
        self._planned.pop(sandbox_id, None)
        if self._opened:
            await self._opened[1].destroy(sandbox_id)

    async def list(self) -> Sequence[Listed]:
        # Whatever cluster a kubeconfig happens to name is left alone until Pods are set up.
        if not self._environ.get(GUEST_IMAGE):
            return []
        _, pods = await self._open()
        found = await pods.api.every(pods.api.pods, labelSelector=manifest.SANDBOX_LABEL)
        return [listed for pod in found if (listed := recognise(pod, pods.api.credentials.kubectl))]

    async def check(self) -> ProviderStatus:
        try:
            api = (await self._open())[1].api
            version = (await api.call("GET", "/version"))["gitVersion"]
            lacking = await api.lacking_rights()
        except Fault as fault:
            found = fault.classified if isinstance(fault, status.Refusal) else fault
            if isinstance(found, faults.Unavailable):
                return found.provider_status
            return with_templates(ProviderStatus, detail=str(fault))
        detail = N_("Kubernetes {version} at {host}, in the namespace {namespace}.")
        detail = detail.format(version=version, host=api.host, namespace=api.namespace)
        if lacking:
            remedy = N_("Ask for these rights there: {rights}.").format(rights=", ".join(lacking))
            return with_templates(ProviderStatus, detail=detail, remedy=remedy)
        return with_templates(ProviderStatus, usable=True, isolates=True, detail=detail)

    async def close(self) -> None:
        self._archives.close()
        await asyncio.gather(self._surveys.close(), self._policies.close())
        if self._opened:
            pods = self._opened[1]
            if self._janitor and not pods.requested:
                await in_thread(self._janitor.dismiss)
            await pods.close()

    async def _open(self) -> "tuple[ClusterSettings, Pods]":
        async with self._opening:
            self._opened = self._opened or await in_thread(_open, self._environ)
            return self._opened

    async def _check(self, settings: SandboxSettings) -> None:
        _check(settings)
        cluster, pods = await self._open()
        namespace = pods.api.namespace
        path = f"/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies"
        policies = await self._policies.get(path, lambda: pods.api.every(path))
        try:
            # The Pod that surveys an image is offline whatever the settings say.
            for online in {False, is_online(settings)}:
                labels = manifest.pod_labels("", SandboxSettings(network=online), cluster)
                check_closed(policies, labels, namespace, may_go_out=online)
        except Fault:
            self._policies.forget(path)
            raise

    async def _start(
        self, sandbox_id: str, pod: object, seconds: float, mounts: Sequence[IO[bytes]] = ()
    ) -> Any:
        _, pods = await self._open()
        async with self._opening:
            self._janitor = self._janitor or await in_thread(Janitor, "kubernetes", self._environ)
        return await pods.start(sandbox_id, pod, seconds, mounts)

    async def _image(self, settings: SandboxSettings) -> Image:
        key = (settings.image, settings.cpus, settings.memory_bytes)
        image = await self._surveys.get(key, lambda: self._survey(settings))
        self._images[settings.image, image.id] = image
        return image

    async def _survey(self, settings: SandboxSettings) -> Image:
        """Tries one Pod, so that what would stop every attempt stops the experiment."""
        retry = 0
        while True:
            try:
                return await self._survey_once(settings)
            except Fault as fault:
                if retry + 1 == _SURVEY_TRIES or not may_pass(fault):
                    raise faults.halting(fault.code, str(fault)) from None
                await asyncio.sleep(max(backoff(retry), fault.error.failure_class.retry_after))
                retry += 1

    async def _survey_once(self, settings: SandboxSettings) -> Image:
        cluster, pods = await self._open()
        trial = NewSandbox(new_id(), own_identity(across_hosts=True), {}, SandboxSettings(), "", lifetime=60)
        trial.settings.CopyFrom(settings)
        trial.settings.ClearField("mounts")
        # It starts only if the cluster enforces its policies, on which a Pod with a network depends too.
        trial.settings.network = False
        planned = manifest.manifest(trial, cluster, image=settings.image, workdir="", as_root=False)
        try:
            pod = await self._start(trial.id, planned, cluster.start_seconds)
            async with asyncio.timeout(_SURVEY_SECONDS):
                return await survey(settings.image, pod, await pods.connect(trial.id))
        except TimeoutError:
            raise faults.create_failed(N_("The sandbox's guest did not answer within a minute.")) from None
        finally:
            with contextlib.suppress(Fault):
                await pods.destroy(trial.id)


def _open(environ: Mapping[str, str]) -> "tuple[ClusterSettings, Pods]":
    """Connects to the cluster. Blocks. The SDK takes a second to import, so it is imported here."""
    cluster = read_settings(environ)
    try:
        from proveout_sandbox.providers.kubernetes.api import Api
        from proveout_sandbox.providers.kubernetes.pods import Pods
    except ImportError:
        message = N_("The Kubernetes SDK is missing or too old. Run: pip install 'proveout[kubernetes]'")
        raise unavailable(message) from None
    return cluster, Pods(Api(environ, cluster))


def _check(settings: SandboxSettings) -> None:
    if settings.dockerfile or not settings.image:
        problem = N_("A Pod needs an `image`. Build it, and push it where the cluster can pull it.")
    elif settings.HasField("memory_bytes") and not _LEAST_MEMORY <= settings.memory_bytes < 2**63:
        problem = N_("A Pod needs at least 16 MiB of `memory`.")
    elif settings.HasField("cpus") and settings.cpus < 0.01:
        problem = N_("A Pod needs at least 0.01 `cpus`.")
    elif settings.options:
        problem = N_("A Pod has no option {name}. Leave it out.").format(
            name=repr(min(settings.options)[:100])
        )
    else:
        return
    raise faults.bad_setting(problem)


def _image_changed(name: str) -> Fault:
    message = N_(
        "The image {image} is not the one that the run began with. Name it by its digest, or run again."
    )
    return faults.halting("image-not-found", message.format(image=name))


class Recent(Generic[_Answer]):
    """Answers that are asked for once, however many wait for them, and that stay good for a minute."""

    def __init__(self) -> None:
        self._asked: dict[Hashable, asyncio.Task[_Answer]] = {}
        self._answers: dict[Hashable, tuple[float, _Answer]] = {}

    async def get(self, key: Hashable, ask: Callable[[], Coroutine[Any, Any, _Answer]]) -> _Answer:
        if key in self._answers and time.monotonic() < self._answers[key][0]:
            return self._answers[key][1]
        if key not in self._asked:
            self._asked[key] = asyncio.create_task(ask())
            self._asked[key].add_done_callback(lambda _: self._settle(key))
        try:
            return await asyncio.shield(self._asked[key])
        except Fault as fault:
            raise faults.again(fault) from None

    def forget(self, key: Hashable) -> None:
        self._answers.pop(key, None)

    async def close(self) -> None:
        for task in self._asked.values():
            task.cancel()
        await asyncio.gather(*self._asked.values(), return_exceptions=True)

    def _settle(self, key: Hashable) -> None:
        task = self._asked.pop(key)
        if not task.cancelled() and not task.exception():
            self._answers[key] = time.monotonic() + _GOOD_FOR, task.result()
