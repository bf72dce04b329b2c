"""Starts a gRPC server for some services, with health and reflection."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Protocol

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from proveout_common.host.processes import allow_open_files
from proveout_common.rpc.transport import GRPC_OPTIONS

# What Linux allows a process, and the providers' capacities count on. macOS starts with 256.
_OPEN_FILES = 1024


class Service(Protocol):
    def register(self, server: grpc.aio.Server) -> Sequence[str]:
        """Adds its handlers, and returns the full names of the gRPC services that they serve."""

    async def close(self) -> None:
        """Ends its work and frees what it holds. The server still answers meanwhile."""


async def register_all(server: grpc.aio.Server, services: Sequence[Service]) -> health.aio.HealthServicer:
    """Adds the services, health and reflection. Returns what answers health checks."""
    allow_open_files(_OPEN_FILES)
    names = [name for service in services for name in service.register(server)]
    status = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(status, server)
    for name in ("", *names):
        await status.set(name, health_pb2.HealthCheckResponse.SERVING)
    reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    return status


@asynccontextmanager
async def serving(address: str, *services: Service) -> AsyncIterator[int]:
    """Serves until the block ends, then closes the services in the order given. Yields the port, if any."""
    server = grpc.aio.server(options=GRPC_OPTIONS)
    status = await register_all(server, services)
    port = server.add_insecure_port(address)
    await server.start()
    try:
        yield port
    finally:
        await status.enter_graceful_shutdown()
        try:
            for service in services:
                await service.close()
        finally:
            await server.stop(grace=None)
