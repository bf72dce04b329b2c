"""Where a model request goes, and with which key. `locate` is the rule, for agents and the judge alike."""

import asyncio
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol
from urllib.parse import SplitResult

from proveout_common.model_apis import aws
from proveout_common.rpc.addresses import split_web_url
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_common.text.secrets import without_secrets
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT, JudgeSettings, Upstream


@dataclass(frozen=True)
class Vendor:
    """A vendor's API. Its base URL is written as that vendor's SDK takes it."""

    name: str
    # Empty if each account has its own.
    base_url: str
    # Its own SDK's come first, and then LangChain's and LiteLLM's.
    key_variables: tuple[str, ...]
    url_variables: tuple[str, ...]
    key_header: str = "authorization"
    # Its servers, if it has one for each account or region.
    hosts: str = "(?!)"

    def home(self, environ: Mapping[str, str]) -> tuple[str, str]:
        """The URL that its usual key is meant for, or "", and the variable that gives it, if any."""
        if variable := _first_set(self.url_variables, environ):
            return environ[variable].strip(), variable
        region = _region(environ)
        return self.base_url.format(region=region) if region or "{" not in self.base_url else "", ""

    def key_variable(self, environ: Mapping[str, str]) -> str:
        """The variable of its usual key."""
        lacking = aws.CREDENTIALS if self is BEDROCK else self.key_variables[0]
        return _first_set(self.key_variables, environ) or lacking


OPENAI = Vendor(
    "openai", "https://api.openai.com/v1", ("OPENAI_API_KEY",), ("OPENAI_BASE_URL", "OPENAI_API_BASE")
)
ANTHROPIC = Vendor(
    "anthropic",
    "https://api.anthropic.com",
    ("ANTHROPIC_API_KEY",),
    ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"),
    key_header="x-api-key",
)
AZURE = Vendor(
    "azure",
    "",
    ("AZURE_OPENAI_API_KEY", "AZURE_API_KEY"),
    ("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE"),
    key_header="api-key",
    hosts=r"[\w-]+\.(?:openai|cognitiveservices|services\.ai)\.azure\.com",
)
GEMINI = Vendor(
    "gemini",
    "https://generativelanguage.googleapis.com",
    ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    ("GOOGLE_GEMINI_BASE_URL",),
    key_header="x-goog-api-key",
)
BEDROCK = Vendor(
    "bedrock",
    "https://bedrock-runtime.{region}.amazonaws.com",
    ("AWS_BEARER_TOKEN_BEDROCK",),
    ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME",),
    hosts=r"bedrock-runtime(?:-fips)?\.([a-z]{2}(?:-[a-z]+)+-\d+)\.amazonaws\.com",
)
VENDORS = {vendor.name: vendor for vendor in (OPENAI, ANTHROPIC, AZURE, GEMINI, BEDROCK)}
# Those whose APIs other servers speak too. They are the ones that can be meant when none is named.
COMMON_VENDORS = (OPENAI, ANTHROPIC)

# The values of `api` for chat() and the judge: whose URL and key each uses, and its wire format.
APIS = {
    "openai": (OPENAI, "chat"),
    "responses": (OPENAI, "responses"),
    "anthropic": (ANTHROPIC, "messages"),
    "azure": (AZURE, "chat"),
    "azure-responses": (AZURE, "responses"),
    "gemini": (GEMINI, "gemini"),
    "bedrock": (BEDROCK, "converse"),
}

_ROOT_END = {AZURE: re.compile(r"/openai(?:/.*)?\Z"), GEMINI: re.compile(r"/v1(?:alpha|beta)?\Z")}


@dataclass(frozen=True)
class Destination:
    """The server that gets a request, and the key that goes with it."""

    base: SplitResult = field(repr=False)
    # Both are empty for a server that takes no key.
    key_variable: str
    key: str = field(default="", repr=False)
    # None if nothing says whose API it is.
    vendor: Vendor | None = None
    # Set if requests are signed, and carry no key.
    signer: aws.Signer | None = None

    @property
    def address(self) -> str:
        """The URL for messages: without its query, where some servers take a key."""
        return self.base._replace(query="").geturl()

    def url(self, endpoint: str, query: str, *, anthropic: bool) -> str:
        """The URL of an endpoint of OpenAI's or Anthropic's.

        OpenAI's SDK takes a base URL that ends in the version, and Anthropic's one that does not.
        """
        path = self.base.path
        if self.vendor is AZURE and not anthropic and not _ROOT_END[AZURE].search(path):
            path += "/openai/v1"
        elif not path or (anthropic and not path.endswith("/v1")):
            path += "/v1"
        return self._with(path + endpoint, query)

    def own_url(self, path: str, query: str = "") -> str:
        """The URL of a path of Azure's, Gemini's or Bedrock's own, which begins at the server's root."""
        end = _ROOT_END.get(self.vendor) if self.vendor else None
        return self._with((end.sub("", self.base.path) if end else self.base.path) + path, query)

    async def credentials(self, method: str, url: str, body: bytes, carrier: str = "") -> dict[str, str]:
        """The headers that prove who sends a request. `carrier` is the key's, if not the vendor's usual one.

        A signature soon expires, so call this for each sending. Raises aws.NoCredentials.
        """
        if self.signer:
            return await asyncio.to_thread(self.signer.sign, method, url, body)
        name = carrier or (self.vendor or OPENAI).key_header
        return {name: f"Bearer {self.key}" if name == "authorization" else self.key} if self.key else {}

    def _with(self, path: str, query: str) -> str:
        return self.base._replace(path=path, query="&".join(filter(None, (self.base.query, query)))).geturl()


class AllowedEndpoints(Protocol):
    """Where a service's operator lets it send requests and keys."""

    def check_endpoint(self, url: str, key_variable: str) -> None:
        """Raises Fault unless that is allowed."""


def choose_api(model: str, base_url: str = "", api_key_env: str = "", api: str = "") -> str:
    """The API of a caller that can speak any. Without `api`, the other settings say which."""
    if api:
        return api
    if base := split_web_url(base_url.strip()):
        path = base.path.rstrip("/")
        is_bare = model.startswith("claude") and not path
        is_anthropic = base.hostname == "api.anthropic.com" or path.endswith("/anthropic") or is_bare
        return (ANTHROPIC if is_anthropic else OPENAI).name
    if (owner := _owner(api_key_env)) and owner in COMMON_VENDORS:
        return owner.name
    return (ANTHROPIC if model.startswith("claude") else OPENAI).name


def upstream_for(model: str, base_url: str = "", api_key_env: str = "", api: str = "") -> Upstream:
    """The upstream of the API that `choose_api` finds."""
    api = choose_api(model, base_url, api_key_env, api)
    vendor = APIS[api][0].name if api in APIS else api
    return Upstream(vendor=vendor, base_url=base_url, api_key_env=api_key_env)


def judge_upstream(judge: JudgeSettings) -> Upstream:
    return upstream_for(judge.model, judge.base_url, judge.api_key_env, judge.api)


def judge_for(projects: JudgeSettings, own: JudgeSettings) -> JudgeSettings:
    """The project's judge, with an eval's own settings laid over it."""
    judge = JudgeSettings()
    judge.MergeFrom(projects)
    judge.MergeFrom(own)
    is_other_vendor = judge_upstream(judge).vendor != judge_upstream(projects).vendor
    if judge.base_url != projects.base_url or (is_other_vendor and not judge.base_url):
        # The project's may hold a key for its own server.
        judge.headers.clear()
        judge.headers.update(own.headers)
    return judge


def plain_headers(judge: JudgeSettings) -> list[str]:
    """The judge's own headers, which may choose its model, as they stay when a key in them is rotated."""
    return sorted(f"{name.lower()}: {without_secrets(name, value)}" for name, value in judge.headers.items())


def locate(upstream: Upstream, environ: Mapping[str, str], party: str = "model") -> Destination:
    """Finds the URL and the key's variable, and reads no key. Raises Fault if the settings give none.

    A vendor's usual key goes only to that vendor's home, unless the user names both a URL and that variable.
    `party` is "model" or "judge", and begins the code of its faults.
    """
    if upstream.vendor and upstream.vendor not in VENDORS:
        message = N_('The {party_words}\'s `api` is "{api}", which is unknown. Use one of: {known}.')
        raise _invalid(party, message, api=upstream.vendor[:100], known=", ".join(APIS))
    vendor, variable = VENDORS.get(upstream.vendor), upstream.api_key_env
    if upstream.base_url:
        base = _split(upstream.base_url, "base_url", party)
        vendor = vendor or _whose_home(base, environ)
        if not variable:
            vendors = [vendor] if vendor else COMMON_VENDORS
            usual = [
                each.key_variable(environ) for each in vendors if _is_at_home(base, each, environ, party)
            ]
            variable = min(usual, key=lambda name: not environ.get(name), default="")
        return Destination(base, variable, vendor=vendor)
    owner = _owner(variable)
    if not (vendor := vendor or owner):
        message = N_("Nothing says which model API the {party_words}'s key is for. Give base_url as well.")
        raise _invalid(party, message)
    home, url_variable = vendor.home(environ)
    if not home:
        message = N_("The {party_words} needs the address of its API. Set {variable}, or give base_url.")
        raise _invalid(
            party, message, variable=(aws.REGION_VARIABLES if vendor is BEDROCK else vendor.url_variables)[0]
        )
    base = _split(home, url_variable, party)
    destination = Destination(base, variable or vendor.key_variable(environ), vendor=vendor)
    # With such a variable, the user has named the URL at which that other vendor speaks a common API.
    is_named = url_variable and vendor in COMMON_VENDORS and owner not in COMMON_VENDORS
    if owner and not is_named and not _is_at_home(base, owner, environ, party):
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
    if variable == aws.CREDENTIALS and destination.vendor is BEDROCK:
        host = re.fullmatch(BEDROCK.hosts, destination.base.hostname or "")
        try:
            return replace(destination, signer=aws.Signer.of(host[1] if host else _region(environ), environ))
        except aws.NoCredentials as error:
            raise unsigned(error, party) from None
    return replace(destination, key=read_key(variable, environ, party)) if variable else destination


def unsigned(error: aws.NoCredentials, party: str = "model") -> Fault:
    message = N_("The {party_words} needs a key in {variable}, or AWS credentials. {problem}")
    return _halting(
        f"{party}-key-missing", party, message, variable=BEDROCK.key_variables[0], problem=str(error)
    )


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
    if variable == aws.CREDENTIALS:
        return BEDROCK
    return next((vendor for vendor in VENDORS.values() if variable in vendor.key_variables), None)


def _first_set(variables: tuple[str, ...], environ: Mapping[str, str]) -> str:
    return next((name for name in variables if environ.get(name, "").strip()), "")


def _region(environ: Mapping[str, str]) -> str:
    region = environ.get(_first_set(aws.REGION_VARIABLES, environ), "").strip()
    return region if re.fullmatch(r"[a-z0-9-]+", region) else ""


def _whose_home(base: SplitResult, environ: Mapping[str, str]) -> Vendor | None:
    """The vendor with paths of its own whose server a URL is, with no path that would lead to another API."""
    for vendor in (AZURE, GEMINI, BEDROCK):
        if not (base.path or vendor.home(environ)[1]) and _is_at_home(base, vendor, environ, "model"):
            return vendor
    return None


def _is_at_home(base: SplitResult, vendor: Vendor, environ: Mapping[str, str], party: str) -> bool:
    """Whether a URL lies under the one that a vendor's usual key is for.

    The path counts, since one proxy may serve several vendors or accounts.
    """
    url, variable = vendor.home(environ)
    if not variable and base.scheme == "https" and re.fullmatch(vendor.hosts, base.hostname or "", re.ASCII):
        return True
    if not url:
        return False
    home = _split(url, variable, party)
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
