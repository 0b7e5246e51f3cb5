"""Weirgate's public API. Everything else in this package is internal."""

from gateway.policy.loading import PolicyError, load_policy
from gateway.proxy.app import create_app

__all__ = ["PolicyError", "create_app", "load_policy"]
