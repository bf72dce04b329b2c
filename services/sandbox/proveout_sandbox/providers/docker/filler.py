"""A container that is never started. Files reach a volume through it, on a remote engine too."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from docker.errors import NotFound

from proveout_sandbox.providers.docker.engine import Engine
from proveout_sandbox.providers.docker.names import container_labels, container_name
from proveout_sandbox.sandbox import new_id


@contextlib.contextmanager
def filler(engine: Engine, image: str, owner: str, mount: Mapping[str, Any]) -> Iterator[str]:
    """Blocks. Yields its name. It is labelled as a sandbox, so that one which is left behind is pruned."""
    api, sandbox_id = engine.api, new_id()
    name = container_name(sandbox_id)
    config = {
        "Image": image,
        "Entrypoint": ["/never-started"],
        "User": "0:0",
        "Labels": container_labels(sandbox_id, owner, user="", workdir="", labels={}),
        "HostConfig": {"Mounts": [{**mount, "ReadOnly": False}], "NetworkMode": "none"},
    }
    try:
        api.create_container_from_config(config, name)
        yield name
    finally:
        with contextlib.suppress(NotFound):
            api.remove_container(name, v=True, force=True)
