"""Monitors report evidence about text; the policy chooses the action."""

from gateway.monitors.base import Monitor
from gateway.monitors.moderation import ModerationMonitor
from gateway.policy.loading import PolicyError
from gateway.policy.schema import BuiltinSettings, ModerationSettings, MonitorSettings, Policy


def open_monitors(policy: Policy) -> dict[str, Monitor]:
    """The monitors that the policy's stages use, by name."""
    monitors = {}
    for name in {rule.monitor for rule in (policy.input, policy.output) if rule}:
        try:
            monitors[name] = _open(policy.monitors[name])
        except PolicyError as error:
            raise PolicyError(f"monitors.{name}.{error}") from None
    return monitors


def _open(settings: MonitorSettings) -> Monitor:
    match settings:
        case ModerationSettings():
            return ModerationMonitor(settings)
        case BuiltinSettings():
            # Imported late: a gateway with a remote guard need not hold onnxruntime in memory.
            from gateway.monitors.builtin import BuiltinMonitor

            return BuiltinMonitor(settings)
