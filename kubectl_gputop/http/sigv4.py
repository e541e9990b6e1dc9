"""Signs requests to Amazon's managed Prometheus. It needs botocore, which is the optional extra `aws`."""

import shlex
import sys
import threading
from typing import Any

from kubectl_gputop.model.errors import GputopError, UsageError

_SERVICE = "aps"


class SigV4Signer:
    """Signs with the credentials that the AWS CLI would use. botocore renews those that expire."""

    def __init__(self, region: str) -> None:
        try:
            import botocore.session
        except ImportError:
            raise UsageError(
                "--prometheus-sigv4 needs botocore, the optional extra `aws`. "
                f"Install it with: {shlex.quote(sys.executable)} -m pip install botocore"
            ) from None
        self._region = region
        self._session = botocore.session.Session()
        self._lock = threading.Lock()

    def __call__(self, method: str, url: str, body: bytes | None) -> dict[str, str]:
        """Return the headers that authenticate this request."""
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        request = AWSRequest(method, url, data=body)
        SigV4Auth(self._credentials(), _SERVICE, self._region).add_auth(request)
        return dict(request.headers)

    def _credentials(self) -> Any:
        try:
            with self._lock:  # A botocore session is not thread-safe.
                if credentials := self._session.get_credentials():
                    return credentials.get_frozen_credentials()
        except Exception as error:  # Its providers read files and run programs, and pass on whatever those raise.
            raise GputopError(f"cannot get AWS credentials: {error}") from error
        raise GputopError("no AWS credentials found. Set AWS_PROFILE, or log in with the AWS CLI.")
