"""The audit log: one JSON line a request, handed to the operating system in a single write."""

import logging
import os
import stat
from collections import deque
from pathlib import Path

import structlog
from pydantic_core import to_json

from gateway.telemetry.record import Record

STANDARD_OUTPUT = "-"
MAX_BACKLOG = 1000

logger = logging.getLogger("weirgate")


class _LineWriter:
    """A structlog logger with no buffer of its own, so that kill -9 loses nothing."""

    def __init__(self, target: str | os.PathLike[str]) -> None:
        self._mid_line = False
        if target == STANDARD_OUTPUT:
            self._descriptor = os.dup(1)
            return
        path = Path(target)
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        status = os.fstat(self._descriptor)
        if stat.S_ISREG(status.st_mode) and status.st_size and os.access(path, os.R_OK):
            with path.open("rb") as file:
                file.seek(-1, os.SEEK_END)
                self._mid_line = file.read() != b"\n"

    def info(self, line: bytes) -> None:
        # A line torn by a crash or a full disk must not swallow the next record.
        rest = (b"\n" if self._mid_line else b"") + line + b"\n"
        while rest:
            written = os.write(self._descriptor, rest)
            self._mid_line = not rest.endswith(b"\n", 0, written)
            rest = rest[written:]

    def probe(self) -> None:
        os.write(self._descriptor, b"")

    def close(self) -> None:
        os.close(self._descriptor)


class AuditLog:
    def __init__(self, target: str | os.PathLike[str]) -> None:
        self._writer = _LineWriter(target)
        renderer = structlog.processors.JSONRenderer(lambda fields, **_: to_json(fields))
        self._log = structlog.BoundLogger(self._writer, [renderer], {})
        self._backlog: deque[Record] = deque()

    def write(self, record: Record) -> bool:
        return self._drain() and self._try(record)

    def keep(self, record: Record) -> None:
        """Hold a record that could not be written, until the log works again."""
        if len(self._backlog) < MAX_BACKLOG:
            self._backlog.append(record)

    def is_writable(self) -> bool:
        try:
            self._writer.probe()
        except OSError:
            return False
        return self._drain()

    def close(self) -> None:
        if not self._drain():
            logger.error("%d audit records could not be written", len(self._backlog))
        self._writer.close()

    def _drain(self) -> bool:
        while self._backlog and self._try(self._backlog[0]):
            self._backlog.popleft()
        return not self._backlog

    def _try(self, record: Record) -> bool:
        try:
            self._log.info("request", **record.as_fields())
        except OSError as error:
            if not self._backlog:
                logger.error("the audit log cannot be written: %s", error.strerror)
            return False
        return True
