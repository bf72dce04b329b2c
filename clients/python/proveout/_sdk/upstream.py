"""Checks the arguments that name an agent's model API."""

import re

from proveout._project import arguments
from proveout._project.arguments import DeclarationError
from proveout_common.rpc.addresses import split_web_url


def upstream(base_url: object, api_key_env: object) -> dict[str, str]:
    """The options that were given. No message shows a value, since a key may have been put there."""
    options = {}
    if base_url is not None:
        options["base_url"] = web_address("base_url", base_url)
    if api_key_env is not None:
        if not isinstance(api_key_env, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", api_key_env):
            message = 'api_key_env must be the name of a variable, such as "OPENAI_API_KEY", and not the key.'
            raise DeclarationError(message, "api_key_env")
        options["api_key_env"] = api_key_env
    return options


def web_address(name: str, value: object) -> str:
    address = arguments.text(name, value)
    if split_web_url(address) is None:
        raise DeclarationError(f"{name} must be a URL that starts with http:// or https://.", name)
    return address
