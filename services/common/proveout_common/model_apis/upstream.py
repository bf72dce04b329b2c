"""Where a model request goes, and with which key. `locate` is the rule, for agents and the judge alike."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol
from urllib.parse import SplitResult

from proveout_common.rpc.addresses import split_web_url
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_common.text.secrets import without_secrets
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT, JudgeSettings, Upstream


@dataclass(frozen=True)
class Vendor:
    """A vendor's API. Its base URL is written as that vendor's SDK takes it."""

    name: str
    base_url: str
    key_variable: str
    # Where a conversation is posted, under the API's version.
    endpoint: str

    @property
    def url_variables(self) -> tuple[str, str]:
        """The first is that of the vendor's SDK. The second is LangChain's and LiteLLM's."""
        return f"{self.name.upper()}_BASE_URL", f"{self.name.upper()}_API_BASE"

    def home(self, environ: Mapping[str, str]) -> tuple[str, str]:
        """The URL that the key in `key_variable` is meant for, and the variable that gives it, if any."""
        for variable in self.url_variables:
            if url := environ.get(variable, "").strip():
                return url, variable
        return self.base_url, ""

    def headers(self, key: str) -> dict[str, str]:
        if self is ANTHROPIC:
            return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
        return {"authorization": f"Bearer {key}"} if key else {}


OPENAI = Vendor("openai", "https://api.openai.com/v1", "OPENAI_API_KEY", "/chat/completions")
ANTHROPIC = Vendor("anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY", "/messages")
VENDORS = {vendor.name: vendor for vendor in (OPENAI, ANTHROPIC)}


@dataclass(frozen=True)
class Destination:
    """The server that gets a request, and the key that goes with it."""

    base: SplitResult = field(repr=False)
    # Both are empty for a server that takes no key.
    key_variable: str
    key: str = field(default="", repr=False)

    @property
    def address(self) -> str:
        """The URL for messages: without its query, where some servers take a key."""
        return self.base._replace(query="").geturl()

    def url(self, endpoint: str, query: str, *, anthropic: bool) -> str:
        """The URL of an endpoint.

        OpenAI's SDK takes a base URL that ends in the version, and Anthropic's one that does not.
        """
        path = self.base.path
        if not path or (anthropic and not path.endswith("/v1")):
            path += "/v1"
        query = "&".join(filter(None, (self.base.query, query)))
        return self.base._replace(path=path + endpoint, query=query).geturl()

    def chat_url(self, vendor: Vendor) -> str:
        """The URL of Chat Completions, or of Messages. A base URL that ends in that is taken as it is."""
        if self.base.path.endswith(vendor.endpoint):
            return self.base.geturl()
        return self.url(vendor.endpoint, "", anthropic=vendor is ANTHROPIC)


class AllowedEndpoints(Protocol):
    """Where a service's operator lets it send requests and keys."""

    def check_endpoint(self, url: str, key_variable: str) -> None:
        """Raises Fault unless that is allowed."""


def upstream_for(model: str, base_url: str = "", api_key_env: str = "", api: str = "") -> Upstream:
    """The upstream of a caller that can speak either API. Without `api`, the other settings say which."""
    if not api and (base := split_web_url(base_url.strip())):
        path = base.path.rstrip("/")
        is_bare = model.startswith("claude") and not path
        is_anthropic = base.hostname == "api.anthropic.com" or path.endswith("/anthropic") or is_bare
        api = (ANTHROPIC if is_anthropic else OPENAI).name
    elif not api:
        api = (_owner(api_key_env) or (ANTHROPIC if model.startswith("claude") else OPENAI)).name
    return Upstream(vendor=api, base_url=base_url, api_key_env=api_key_env)


def judge_upstream(judge: JudgeSettings) -> Upstream:
    return upstream_for(judge.model, judge.base_url, judge.api_key_env, judge.api)


def locate(upstream: Upstream, environ: Mapping[str, str], party: str = "model") -> Destination:
    """Finds the URL and the key's variable, and reads no key. Raises Fault if the settings give none.

    A vendor's usual key goes only to that vendor's home, unless the user names both a URL and that variable.
    `party` is "model" or "judge", and begins the code of its faults.
    """
    if upstream.vendor and upstream.vendor not in VENDORS:
        message = N_('The {party_words}\'s `api` is "{api}", which is unknown. Use "openai" or "anthropic".')
        raise _invalid(party, message, api=upstream.vendor[:100])
    vendor, variable = VENDORS.get(upstream.vendor), upstream.api_key_env
    if upstream.base_url:
        base = _split(upstream.base_url, "base_url", party)
        if not variable:
            vendors = [vendor] if vendor else VENDORS.values()
            usual = [each.key_variable for each in vendors if _is_at_home(base, each, environ, party)]
            variable = min(usual, key=lambda name: not environ.get(name), default="")
        return Destination(base, variable)
    owner = _owner(variable)
    if not (vendor := vendor or owner):
        message = N_("Nothing says which model API the {party_words}'s key is for. Give base_url as well.")
        raise _invalid(party, message)
    destination = Destination(_split(*vendor.home(environ), party), variable or vendor.key_variable)
    if owner and not _is_at_home(destination.base, owner, environ, party):
        message = N_(
            "The {party_words} would send the key in {variable} to {address}, which it is not for. "
            "Give base_url as well, to say where it goes."
        )
        raise _invalid(party, message, variable=variable, address=destination.address)
    return destination


def resolve(
    upstream: Upstream,
    environ: Mapping[str, str],
    allowances: AllowedEndpoints | None = None,
    party: str = "model",
) -> Destination:
    """What `locate` finds, with its key. Raises Fault if no request could succeed with these settings."""
    destination = locate(upstream, environ, party)
    variable = destination.key_variable
    if allowances:
        allowances.check_endpoint(destination.base.geturl(), variable)
    return replace(destination, key=read_key(variable, environ, party)) if variable else destination


def endpoint_digest(upstream: Upstream, environ: Mapping[str, str]) -> str:
    """Stands for where `locate` sends the requests. A rotated key in the URL leaves it as it is."""
    try:
        url = locate(upstream, environ).url("", "", anthropic=upstream.vendor == ANTHROPIC.name)
    except Fault:
        return "invalid"
    return hashlib.sha256(without_secrets("URL", url).encode(errors="replace")).hexdigest()


def read_key(variable: str, environ: Mapping[str, str], party: str = "model") -> str:
    """The key in a variable. Raises Fault if there is none that could be sent."""
    key = environ.get(variable, "").strip()
    if not key and not re.fullmatch(r"[A-Za-z_]\w{0,31}|[A-Z_][A-Z0-9_]*", variable):
        message = N_("The {party_words}'s `api_key_env` must be the name of a variable, not the key itself.")
        raise _invalid(party, message)
    if not key:
        message = N_(
            "The {party_words} needs a key, and {variable} is not set. Set it in the environment or in .env."
        )
        raise _halting(f"{party}-key-missing", party, message, variable=variable)
    if not (key.isascii() and key.isprintable()):
        message = N_("The key in {variable} has a line break or a non-ASCII character. Copy it again.")
        raise _halting(f"{party}-key-rejected", party, message, variable=variable)
    return key


def _owner(variable: str) -> Vendor | None:
    return next((vendor for vendor in VENDORS.values() if vendor.key_variable == variable), None)


def _is_at_home(base: SplitResult, vendor: Vendor, environ: Mapping[str, str], party: str) -> bool:
    """Whether a URL lies under the one that a vendor's usual key is for.

    The path counts, since one proxy may serve several vendors or accounts.
    """
    home = _split(*vendor.home(environ), party)
    is_under = f"{base.path}/".startswith(home.path.removesuffix("/v1") + "/")
    return _origin(base) == _origin(home) and is_under and "/../" not in f"{base.path}/"


def _origin(url: SplitResult) -> tuple[str, str | None, int]:
    return url.scheme, url.hostname, url.port or (443 if url.scheme == "https" else 80)


def _split(url: str, name: str, party: str) -> SplitResult:
    parts = split_web_url(url.strip())
    if parts is None or re.search(r"[\x00-\x20\x7f]", url.strip()):
        message = N_("The {party_words}'s `{name}` is not a URL. Write it like http://localhost:8080/v1.")
        raise _invalid(party, message, name=name)
    if "@" in parts.netloc:
        message = N_(
            "The {party_words}'s `{name}` holds a password. Name the key's variable in `api_key_env` instead."
        )
        raise _invalid(party, message, name=name)
    return parts._replace(path=parts.path.rstrip("/"), fragment="")


def _invalid(party: str, message: str, **values: str) -> Fault:
    return _halting(
        "judge-not-configured" if party == "judge" else "invalid-upstream", party, message, **values
    )


def _halting(code: str, party: str, message: str, **values: str) -> Fault:
    words = N_("judge") if party == "judge" else N_("agent")
    return Fault(code, message.format(party_words=words, **values), scope=FAILURE_SCOPE_EXPERIMENT)
