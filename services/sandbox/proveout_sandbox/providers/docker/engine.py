"""The connection to a Docker engine, and what its failures mean."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import docker
from docker.context import ContextAPI
from docker.context.config import get_current_context_name
from docker.errors import APIError, DockerException
from docker.transport import UnixHTTPAdapter

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_sandbox import faults

# An engine that starts fifty containers at once can take long over each.
_TIMEOUT = 180
_CONNECTIONS = 1024

# Without a handler, logging would write their warnings to the user's terminal.
for _name in ("docker", "paramiko"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class _Api(docker.APIClient):
    def mount(self, prefix: Any, adapter: Any) -> None:
        """Runs before the client's first request, which its constructor makes."""
        # Otherwise REQUESTS_CA_BUNDLE would take the place of the engine's own certificate authority.
        self.trust_env = False
        if isinstance(adapter, UnixHTTPAdapter):
            # It would keep a pool for each URL and, past 25, close ones that threads are about to use.
            pool = adapter.get_connection(prefix)
            vars(adapter)["get_connection"] = lambda url, proxies=None: pool
        super().mount(prefix, adapter)


class _Client(docker.DockerClient):
    def __init__(self, **options: Any) -> None:
        self.api = _Api(**options)


class Engine:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self.environ = environ
        self._connecting = threading.Lock()
        self._api: Any = None

    @property
    def api(self) -> Any:
        """The low-level client, which threads may share. Getting it may block, and using it does."""
        with self._connecting:
            if self._api is None:
                self._check_context()
                try:
                    self._api = _Client.from_env(
                        environment=dict(self.environ), timeout=_TIMEOUT, max_pool_size=_CONNECTIONS
                    ).api
                except Exception as error:
                    raise self._unreachable(error) from error
            return self._api

    @contextlib.contextmanager
    def failing_as(self, refusal: Callable[[APIError], Fault]) -> Iterator[None]:
        """Turns the client's errors into Faults. `refusal` names one that the engine itself answered."""
        try:
            yield
        except APIError as error:
            raise refusal(error) from error
        except (DockerException, OSError) as error:
            raise self._unreachable(error) from error

    @property
    def is_on_a_unix_socket(self) -> bool:
        return bool(self.api.base_url == "http+docker://localhost")

    def version(self) -> Any:
        with self.failing_as(self.refused):
            return self.api.version()

    def refused(self, error: APIError) -> Fault:
        message = N_("The Docker engine refused: {reason}")
        return faults.halting("provider-unavailable", message.format(reason=explanation(error)))

    def remedy(self, denied: bool) -> str:
        if denied:
            return N_("Add your user to the docker group and log in again, or use rootless Docker.")
        if self.environ.get("DOCKER_HOST"):
            return N_("Start the engine at DOCKER_HOST, or correct that variable.")
        if self._context():
            return N_("Start that engine, or choose another with `docker context use`.")
        return N_("Install and start Docker, or set DOCKER_HOST to an engine that runs.")

    def close(self) -> None:
        if self._api is not None:
            self._api.close()

    def _context(self) -> str:
        """The name of the context that chooses the engine. Empty if DOCKER_HOST or the default does."""
        name = self.environ.get("DOCKER_CONTEXT") or get_current_context_name()
        return "" if self.environ.get("DOCKER_HOST") or name == "default" else name

    def _check_context(self) -> None:
        """The library would take this host's own engine in place of a context that does not exist."""
        try:
            exists = not (name := self._context()) or ContextAPI.get_context(name)
        except Exception as error:
            raise self._unreachable(error) from error
        if not exists:
            remedy = N_("Choose one that `docker context ls` lists, or set DOCKER_HOST.")
            message = N_("There is no Docker context called {name}.")
            raise faults.Unavailable(message.format(name=repr(name)), remedy)

    def _unreachable(self, error: BaseException) -> Fault:
        while cause := error.__cause__ or error.__context__:
            error = cause
        denied = isinstance(error, PermissionError)
        host = self.environ.get("DOCKER_HOST")
        engine = N_("The Docker engine at {host}").format(host=host) if host else N_("The Docker engine")
        if context := self._context():
            engine = N_("The Docker engine of the context {context}").format(context=repr(context))
        reason = str(getattr(error, "strerror", None) or error).rstrip(".")
        return faults.Unavailable(
            N_("{engine_words} cannot be reached: {reason}.").format(engine_words=engine, reason=reason),
            self.remedy(denied),
            retryable=not denied,
        )


def explanation(error: APIError) -> str:
    return str(error.explanation or error).strip()
