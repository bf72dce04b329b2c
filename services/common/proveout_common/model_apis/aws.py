"""Signs requests to Bedrock with AWS credentials. botocore, an extra, finds them and does the signing."""

import functools
import importlib.util
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from proveout_common.text.i18n import N_

# As a key's variable, it stands for AWS credentials from any of their usual sources.
CREDENTIALS = "AWS_ACCESS_KEY_ID"
VARIABLES = (CREDENTIALS, "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE")
REGION_VARIABLES = ("AWS_REGION", "AWS_DEFAULT_REGION")
# The header of a signed request that holds a secret as it is. AWS repeats it in some errors.
TOKEN_HEADER = "x-amz-security-token"


class NoCredentials(Exception):
    """Says why a request cannot be signed."""


@dataclass(frozen=True)
class Signer:
    """Signs for one region."""

    region: str
    # The values of VARIABLES. A service's environment, with .env, is not its process's, which botocore reads.
    given: tuple[str, ...] = field(repr=False)

    @classmethod
    def of(cls, region: str, environ: Mapping[str, str]) -> "Signer":
        """Raises NoCredentials."""
        if importlib.util.find_spec("botocore") is None:
            raise NoCredentials(N_('Signing with AWS credentials needs: pip install "proveout[bedrock]"'))
        if not region:
            raise NoCredentials(N_("Signing with AWS credentials needs a region in AWS_REGION."))
        return cls(region, tuple(environ.get(name, "").strip() for name in VARIABLES))

    def sign(self, method: str, url: str, body: bytes) -> dict[str, str]:
        """The headers to add. Blocks while credentials are found or renewed, and raises NoCredentials."""
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import BotoCoreError, ClientError

        request = AWSRequest(method, url, data=body)
        try:
            credentials = _credentials(*self.given).get_frozen_credentials()
            SigV4Auth(credentials, "bedrock", self.region).add_auth(request)
        except (BotoCoreError, ClientError) as error:
            raise NoCredentials(str(error)) from None
        return {name.lower(): value for name, value in request.headers.items()}


@functools.lru_cache(8)
def _credentials(key_id: str, secret: str, token: str, profile: str) -> Any:
    from botocore.credentials import Credentials
    from botocore.session import Session

    if key_id and secret:
        return Credentials(key_id, secret, token or None)
    if found := Session(profile=profile or None).get_credentials():
        return found
    raise NoCredentials(N_("No AWS credentials were found."))
