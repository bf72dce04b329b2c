"""The connections to an upstream."""

from collections.abc import Mapping

import httpx

from proveout_common.model_apis.transport import open_transport
from proveout_common.model_apis.upstream import Destination
from proveout_common.text.i18n import N_
from proveout_sandbox import faults


def make_transport(destination: Destination, environ: Mapping[str, str]) -> httpx.AsyncHTTPTransport:
    """Blocks, to read certificates and to import."""
    try:
        return open_transport(destination.base, environ)
    except ValueError as error:
        message = N_(
            "The model API at {address} cannot be used ({error}). "
            "Check base_url, the proxy variables and SSL_CERT_FILE."
        ).format(address=destination.address, error=error)
        raise faults.halting("invalid-upstream", message) from None
