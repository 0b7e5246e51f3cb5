"""weirgate serve"""

import logging
import math
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Annotated

import typer
import uvicorn
from prometheus_client import disable_created_metrics
from starlette.types import ASGIApp

from gateway.cli.common import NOT_MET, PolicyOption, blaming, fail, read_policy
from gateway.cli.local_model import LocalModel, LocalModelError
from gateway.policy.loading import DEFAULT_PRESET
from gateway.policy.schema import Policy
from gateway.proxy.access import is_loopback
from gateway.proxy.app import create_app
from gateway.telemetry.audit import STANDARD_OUTPUT

# Longer than clients keep an idle connection, so that they are the ones to close it.
KEEPALIVE_S = 95
LISTEN_BACKLOG = 4096

logger = logging.getLogger("weirgate")


def serve(
    source: PolicyOption = DEFAULT_PRESET,
    upstream: Annotated[
        str | None, typer.Option(metavar="URL", help="The model's base URL, ending in /v1.")
    ] = None,
    local_model: Annotated[
        str | None, typer.Option(metavar="ID", help="Start this hub model and guard it.")
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = 8080,
    audit: Annotated[
        str, typer.Option(metavar="PATH|-", help="The audit log; - is standard output.")
    ] = STANDARD_OUTPUT,
) -> None:
    """Guard a model."""
    if upstream and local_model:
        fail("give either --upstream or --local-model, not both")
    policy = read_policy(source)
    # uvicorn raises the signal again once it has drained. Exiting runs the cleanup below.
    for stop_signal in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop_signal, lambda *_: sys.exit(0))
    _raise_open_file_limit()
    # The _created series would double what a scraper stores.
    disable_created_metrics()
    with ExitStack() as cleanup:
        # Bound now, so that a taken port fails before any model loads; listening means ready.
        with _explaining_socket_errors(host, port):
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = cleanup.enter_context(socket.socket(family, proto=socket.IPPROTO_TCP))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((host, port))
        model = LocalModel(local_model) if local_model else None
        policy = _with_upstream(policy, model.url if model else upstream)
        try:
            with blaming(source):
                app = create_app(policy, audit=audit, exposed=not is_loopback(host))
        except OSError as error:
            fail(f"--audit: cannot append to {audit}: {error.strerror}")
        server = _server(app, policy)
        if model:
            try:
                cleanup.enter_context(model.running(lambda: setattr(server, "should_exit", True)))
            except LocalModelError as error:
                fail(f"--local-model: {error}")
        with _explaining_socket_errors(host, port):
            listener.listen(LISTEN_BACKLOG)
        _announce(policy, host, listener.getsockname()[1])
        server.run([listener])
        # A signal would have exited above, so the server stopped because its model did.
        if model:
            fail("--local-model: the model server exited; its output is above", NOT_MET)


def _server(app: ASGIApp, policy: Policy) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        lifespan="on",
        backlog=LISTEN_BACKLOG,
        timeout_keep_alive=KEEPALIVE_S,
        timeout_graceful_shutdown=math.ceil(policy.limits.drain_timeout_s),
    )
    return uvicorn.Server(config)


def _with_upstream(policy: Policy, url: str | None) -> Policy:
    try:
        return policy if url is None else policy.with_upstream(url)
    except ValueError as error:
        fail(f"--upstream: {error}")


@contextmanager
def _explaining_socket_errors(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fail(f"cannot listen on {host} port {port}: {error.strerror}; change --host or --port")


def _raise_open_file_limit() -> None:
    """A stream holds two sockets, and the usual soft limit is 1,024."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


def _announce(policy: Policy, host: str, port: int) -> None:
    logger.info(
        "guarding %s on http://%s:%d/v1 (policy %s, %s, mode %s, on_error %s)",
        policy.upstream.url,
        f"[{host}]" if ":" in host else host,
        port,
        policy.digest(),
        "prompts and replies" if policy.output else "prompts only",
        policy.mode,
        policy.on_error,
    )
