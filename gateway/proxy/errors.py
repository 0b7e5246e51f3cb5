"""The ways a request ends other than with the upstream's reply."""

from typing import Literal

from pydantic_core import to_json

from gateway.transcript import Stage

RETRY_AFTER_S = 1


class BlockedError(Exception):
    def __init__(self, stage: Stage) -> None:
        self.stage = stage


class ClientLeftError(Exception):
    pass


class GatewayError(Exception):
    """Answered in OpenAI's error shape. Only the code is logged: a message may quote the client."""

    outcome: Literal["rejected", "monitor_error", "upstream_error"] = "rejected"

    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param

    def body(self, **extra: object) -> bytes:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        error = {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        return to_json({"error": error, **extra})


class InvalidRequestError(GatewayError):
    def __init__(self, param: str, expected: str) -> None:
        super().__init__(400, "invalid_request", f"'{param}' must be {expected}.", param)


class LimitError(GatewayError):
    def __init__(self, key: str, limit: int, status: int = 413) -> None:
        message = f"The request is over the gateway's limit (limits.{key}: {limit})."
        super().__init__(status, f"{key}_exceeded", message)


class MonitorUnavailableError(GatewayError):
    outcome = "monitor_error"

    def __init__(self) -> None:
        super().__init__(503, "monitor_unavailable", "The safety monitor gave no verdict.")


class UpstreamError(GatewayError):
    outcome = "upstream_error"

    def __init__(self, code: str, problem: str, status: int = 502) -> None:
        super().__init__(status, code, f"The call to the model server failed: {problem}.")


class ReplyTooLargeError(UpstreamError):
    def __init__(self) -> None:
        super().__init__("reply_too_large", "its reply is too large to hold")


class AuditUnavailableError(GatewayError):
    def __init__(self) -> None:
        super().__init__(503, "audit_unavailable", "The audit log cannot be written.")
