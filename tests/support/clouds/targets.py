"""E2B and Vercel as targets: a stand-in of each, and the real service where its key is set."""

import contextlib
import functools
import os

from proveout_protos.model_pb2 import SandboxSettings
from tests.support.brokers import Target, broker_environ

CLOUDS = ["e2b", "vercel"]
_KEYS = {"e2b": ["E2B_API_KEY"], "vercel": ["VERCEL_TOKEN", "VERCEL_TEAM_ID", "VERCEL_PROJECT_ID"]}
# Without a key these are not collected, and so not skipped.
REAL_CLOUDS = [f"real-{name}" for name in CLOUDS if all(map(os.environ.get, _KEYS[name]))]


class CloudTarget(Target):
    """It looks at the cloud through the vendor's blocking SDK, and not through the provider."""

    stand_in = None

    def size(self, full, reduced):
        return full if os.environ.get("PROVEOUT_TEST_FULL_SIZE") else reduced


class E2BTarget(CloudTarget):
    def remains(self, sandbox_id):
        import e2b

        query = e2b.SandboxQuery(metadata={"proveout_id": sandbox_id})
        return e2b.Sandbox.list(query, **self._api).next_items()

    def kill(self, sandbox_id):
        import e2b

        (info,) = self.remains(sandbox_id)
        e2b.Sandbox.kill(info.sandbox_id, **self._api)

    @property
    def _api(self):
        names = ("api_key", "api_url", "domain", "http_version")
        return {name: value for name in names if (value := self.environ.get(f"E2B_{name.upper()}"))}


class VercelTarget(CloudTarget):
    def remains(self, sandbox_id):
        """One that has stopped is only an entry in a list, until it is pruned."""
        from vercel.sandbox import SandboxQueryByName

        query = SandboxQueryByName(name_prefix=f"proveout-{sandbox_id}")
        return [one for one in self._client.query_sandboxes(query=query) if one.status != "stopped"]

    def kill(self, sandbox_id):
        self._client.get_sandbox(name=f"proveout-{sandbox_id}").stop()

    @functools.cached_property
    def _client(self):
        from vercel.sandbox import sync

        credentials = sync.SandboxCredentials(*(self.environ[name] for name in _KEYS["vercel"]))
        url = self.environ.get("PROVEOUT_VERCEL_URL")
        options = sync.SandboxServiceOptions(base_url=url, credentials_factory=lambda: credentials)
        return sync.SyncSandboxClient.create(options=options)


@contextlib.contextmanager
def cloud_target(name, temporary):
    provider = name.removeprefix("real-")
    kind = {"e2b": E2BTarget, "vercel": VercelTarget}[provider]
    target = kind(name, broker_environ(temporary), SandboxSettings(provider=provider))
    if name != provider:
        prefixes = (f"{provider.upper()}_", f"PROVEOUT_{provider.upper()}_")
        target.environ |= {key: value for key, value in os.environ.items() if key.startswith(prefixes)}
        target.environ["PROVEOUT_CLOUD_TERM_SECONDS"] = "20"
        yield target
        return
    from tests.support.clouds.e2b_stand_in import E2BStandIn
    from tests.support.clouds.vercel_stand_in import VercelStandIn

    with {"e2b": E2BStandIn, "vercel": VercelStandIn}[provider](temporary) as target.stand_in:
        target.environ |= target.stand_in.environ | {"PROVEOUT_CLOUD_TERM_SECONDS": "8"}
        yield target
