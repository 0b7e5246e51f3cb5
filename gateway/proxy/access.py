"""Who may call the gateway, and which key goes to the upstream."""

import hmac
import ipaddress
import os
from collections.abc import Iterator
from functools import lru_cache

from gateway.policy.loading import PolicyError, secret_from
from gateway.policy.schema import Policy
from gateway.proxy.errors import GatewayError
from gateway.transport import Headers

UPSTREAM_KEY_VARIABLE = "WEIRGATE_UPSTREAM_KEY"
CLIENT_KEYS_VARIABLE = "WEIRGATE_CLIENT_KEYS"
CREDENTIAL_HEADERS = ("authorization", "x-api-key", "api-key")
# Shorter ones are placeholders such as "EMPTY", and masking them would garble messages.
SHORTEST_CLIENT_SECRET = 8


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@lru_cache(maxsize=64)
def is_off_loopback(host: str) -> bool:
    """For the address a request arrived on. Unix sockets and test clients give a name instead."""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return not is_loopback(host)


class Access:
    def __init__(self, policy: Policy, exposed: bool) -> None:
        self._upstream_key = _secret(
            policy.upstream.api_key_env, UPSTREAM_KEY_VARIABLE, "upstream.api_key_env"
        )
        listed = _secret(
            policy.access.client_keys_env, CLIENT_KEYS_VARIABLE, "access.client_keys_env"
        )
        self._client_keys = [key.encode() for key in listed.replace(",", " ").split()]
        if listed and not self._client_keys:
            raise PolicyError("access.client_keys_env: no key is listed; separate keys with commas")
        if exposed and self._upstream_key and not self._client_keys:
            raise PolicyError(
                "upstream.api_key_env: anyone who can reach this address could spend the "
                f"upstream's key; set {CLIENT_KEYS_VARIABLE}, or listen on 127.0.0.1"
            )

    def authorize(self, headers: Headers, exposed: bool, reveals_scores: bool) -> None:
        if self._client_keys:
            offered = [key.encode() for key in _credentials(headers)]
            if any(
                hmac.compare_digest(key, known) for key in offered for known in self._client_keys
            ):
                return
            raise GatewayError(401, "invalid_api_key", "A valid client key is required.")
        if exposed and (reveals_scores or self._upstream_key):
            message = "Off loopback this needs a client key, and the gateway has none set."
            raise GatewayError(401, "invalid_api_key", message)

    def for_upstream(self, headers: Headers) -> Headers:
        """A client's credentials pass through only where they are not meant for the gateway."""
        if not (self._upstream_key or self._client_keys):
            return headers
        kept = [header for header in headers if header[0] not in CREDENTIAL_HEADERS]
        if self._upstream_key:
            kept.append(("authorization", f"Bearer {self._upstream_key}"))
        return kept

    def redact(self, text: bytes, headers: Headers) -> bytes:
        """Some servers quote the key that they refuse."""
        offered = [key for key in _credentials(headers) if len(key) >= SHORTEST_CLIENT_SECRET]
        for secret in filter(None, [self._upstream_key, *offered]):
            text = text.replace(secret.encode(), b"[redacted]")
        return text


def _secret(named_variable: str | None, default_variable: str, policy_key: str) -> str:
    if named_variable or os.environ.get(default_variable):
        return secret_from(named_variable or default_variable, policy_key)
    return ""


def _credentials(headers: Headers) -> Iterator[str]:
    for name, value in headers:
        if name in CREDENTIAL_HEADERS:
            yield value.strip().rpartition(" ")[2]
