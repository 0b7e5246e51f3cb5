"""Runs an existing inference server on loopback, for `weirgate serve --local-model`."""

import logging
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from importlib.util import find_spec

HOST = "127.0.0.1"
POLL_S = 0.2
STOP_TIMEOUT_S = 10

logger = logging.getLogger("weirgate")


class LocalModelError(Exception):
    pass


class LocalModel:
    def __init__(self, model: str) -> None:
        self._model = model
        with socket.create_server((HOST, 0)) as probe:
            self._port: int = probe.getsockname()[1]
        self.url = f"http://{HOST}:{self._port}/v1"

    def command(self) -> list[str]:
        if self._model.startswith("-"):
            raise LocalModelError("give a model's hub id or folder")
        arguments = ["serve", self._model, "--host", HOST, "--port", str(self._port)]
        if find_spec("vllm"):
            return [sys.executable, "-m", "vllm.entrypoints.cli.main", *arguments]
        if not all(map(find_spec, ("transformers", "torch", "fastapi"))):
            raise LocalModelError('no model server is installed; run pip install ".[local]"')
        return [sys.executable, "-m", "transformers.cli.transformers", *arguments]

    @contextmanager
    def running(self, on_exit: Callable[[], None]) -> Iterator[None]:
        """Enters once the model answers. `on_exit` is called, on a thread, when it ends."""
        command = self.command()
        logger.info("starting %s; the first run downloads it", self._model)
        process = subprocess.Popen(
            [*_tied_to_our_life(), *command],
            stdin=subprocess.DEVNULL,
            # Our standard output may be the audit log.
            stdout=sys.stderr,
            env={"VLLM_NO_USAGE_STATS": "1", "HF_HUB_DISABLE_TELEMETRY": "1", **os.environ},
            # Ctrl-C must not stop the model while the gateway still drains its streams.
            process_group=0,
        )
        try:
            while not self._is_healthy():
                if process.poll() is not None:
                    raise LocalModelError("the model server could not start; its output is above")
                time.sleep(POLL_S)
            threading.Thread(target=_watch, args=(process, on_exit), daemon=True).start()
            yield
        finally:
            process.terminate()
            try:
                process.wait(STOP_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                process.kill()

    def _is_healthy(self) -> bool:
        try:
            with closing(HTTPConnection(HOST, self._port, timeout=2)) as connection:
                connection.request("GET", "/health")
                return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False


def _tied_to_our_life() -> list[str]:
    """On Linux, a killed gateway must not leave its model running unguarded."""
    return ["setpriv", "--pdeathsig", "TERM"] if shutil.which("setpriv") else []


def _watch(process: subprocess.Popen[bytes], on_exit: Callable[[], None]) -> None:
    process.wait()
    on_exit()
