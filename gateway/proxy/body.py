"""Parsing a request body within the policy's limits."""

from typing import Any

import jiter

from gateway.policy.schema import Limits
from gateway.proxy.errors import GatewayError, LimitError


def parse_body(raw: bytes, limits: Limits) -> dict[str, Any]:
    # Each of these marks stands for a value or lies in text. Counting is far cheaper than parsing.
    if sum(map(raw.count, (b",", b"[", b"{"))) > 2 * limits.json_values + limits.text_chars:
        raise LimitError("json_values", limits.json_values)
    try:
        # Parsers differ on a repeated key, so the model might read the value we did not check.
        body = jiter.from_json(
            raw, allow_inf_nan=False, catch_duplicate_keys=True, cache_mode="keys"
        )
    except ValueError as error:
        if str(error).startswith("recursion limit"):
            raise LimitError("json_depth", limits.json_depth, 400) from None
        message = f"The body is not valid JSON: {str(error)[:200]}."
        raise GatewayError(400, "invalid_json", message) from None
    if not isinstance(body, dict):
        raise GatewayError(400, "invalid_json", "The body must be a JSON object.")
    _check_shape(body, limits)
    return body


def _check_shape(body: dict[str, Any], limits: Limits) -> None:
    containers: list[Any] = [body]
    values = 0
    for _ in range(limits.json_depth):
        values += sum(map(len, containers))
        if values > limits.json_values:
            raise LimitError("json_values", limits.json_values)
        containers = [
            item
            for container in containers
            for item in (container.values() if isinstance(container, dict) else container)
            if isinstance(item, dict | list)
        ]
        if not containers:
            return
    raise LimitError("json_depth", limits.json_depth, 400)
