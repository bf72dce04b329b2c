"""Where an agent's requests go, and with which key."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import SplitResult

from proveout_common.allowances import Allowances
from proveout_common.faults import Fault
from proveout_common.i18n import N_
from proveout_common.model_apis.vendors import VENDORS, Vendor
from proveout_common.urls import split_web_url
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT, Upstream


@dataclass(frozen=True)
class Destination:
    base: SplitResult = field(repr=False)
    # Both are empty for a server that takes no key.
    key_variable: str
    key: str = field(repr=False)

    @property
    def address(self) -> str:
        """The URL for messages: without its query, where some servers take a key."""
        return self.base._replace(query="").geturl()

    def url(self, endpoint: str, query: str, *, anthropic: bool) -> str:
        """OpenAI's SDK takes a base URL that ends in the version, and Anthropic's one that does not."""
        path = self.base.path
        if not path or (anthropic and not path.endswith("/v1")):
            path += "/v1"
        query = "&".join(filter(None, (self.base.query, query)))
        return self.base._replace(path=path + endpoint, query=query).geturl()


def resolve(
    upstream: Upstream, environ: Mapping[str, str], allowances: Allowances | None = None
) -> Destination:
    """Raises Fault if no request could succeed with these settings."""
    if upstream.vendor and upstream.vendor not in VENDORS:
        message = N_('The vendor "{vendor}" is unknown. Use "openai" or "anthropic".')
        raise _invalid(message.format(vendor=upstream.vendor[:100]))
    vendors = [VENDORS[upstream.vendor]] if upstream.vendor else list(VENDORS.values())
    if upstream.base_url:
        base = _split(upstream.base_url, "base_url")
        variable = upstream.api_key_env or _usual_variable(base, vendors, environ)
    else:
        if not upstream.vendor:
            vendors = [vendor for vendor in vendors if vendor.key_variable == upstream.api_key_env]
        if not vendors:
            raise _invalid(N_("Nothing says which model API the agent's key is for. Give base_url as well."))
        base, variable = _home(vendors[0], environ), upstream.api_key_env or vendors[0].key_variable
    if allowances:
        allowances.check_endpoint(base.geturl(), variable)
    return Destination(base, variable, read_key(variable, environ) if variable else "")


def _home(vendor: Vendor, environ: Mapping[str, str]) -> SplitResult:
    """Where the vendor's own SDK would send the key in its usual variable."""
    variable = f"{vendor.name.upper()}_BASE_URL"
    return _split(environ.get(variable, "").strip() or vendor.base_url, variable)


def _usual_variable(base: SplitResult, vendors: list[Vendor], environ: Mapping[str, str]) -> str:
    """A vendor's key goes to any other server only if the user names its variable."""
    at_home = [vendor for vendor in vendors if _origin(_home(vendor, environ)) == _origin(base)]
    at_home.sort(key=lambda vendor: not environ.get(vendor.key_variable))
    return at_home[0].key_variable if at_home else ""


def _origin(url: SplitResult) -> tuple[str, str | None, int]:
    return url.scheme, url.hostname, url.port or (443 if url.scheme == "https" else 80)


def _split(url: str, name: str) -> SplitResult:
    parts = split_web_url(url.strip())
    if parts is None or re.search(r"[\x00-\x20\x7f]", url.strip()):
        message = N_("The agent's {name} is not a URL. Write it like http://localhost:8080/v1.")
        raise _invalid(message.format(name=name))
    if "@" in parts.netloc:
        message = N_("The agent's {name} holds a password. Name the key's variable in api_key_env instead.")
        raise _invalid(message.format(name=name))
    return parts._replace(path=parts.path.rstrip("/"), fragment="")


def read_key(variable: str, environ: Mapping[str, str], party: str = "model") -> str:
    """`party` begins the code of its faults."""
    key = environ.get(variable, "").strip()
    if not key and not re.fullmatch(r"[A-Za-z_]\w{0,31}|[A-Z_][A-Z0-9_]*", variable):
        raise _invalid(N_("The agent's api_key_env must be the name of a variable, not the key itself."))
    if not key:
        message = N_(
            "The agent needs a key, and {variable} is not set. Set it in the environment or in .env."
        )
        raise _halting(f"{party}-key-missing", message.format(variable=variable))
    if not (key.isascii() and key.isprintable()):
        message = N_("The key in {variable} has a line break or a non-ASCII character. Copy it again.")
        raise _halting(f"{party}-key-rejected", message.format(variable=variable))
    return key


def _invalid(message: str) -> Fault:
    return _halting("invalid-upstream", message)


def _halting(code: str, message: str) -> Fault:
    return Fault(code, message, scope=FAILURE_SCOPE_EXPERIMENT)
