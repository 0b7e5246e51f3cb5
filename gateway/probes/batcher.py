"""Scores the windows of concurrent checks together, on threads off the event loop."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

from gateway.probes.windows import Window

MAX_WAITING_CHECKS = 4096
CHECKS_PER_ROUND = 16
# Larger batches leave the CPU's cache and gain nothing.
BATCH_TOKENS = 384
MAX_PADDING_RATIO = 1.3


class QueueFullError(Exception):
    pass


@dataclass
class _Job:
    windows: Iterator[Window]
    result: Future[list[float]] = field(default_factory=Future)
    logits: list[float] = field(default_factory=list)
    upcoming: Window | None = None


class Batcher:
    """Each round takes one window from each check, so a huge text cannot stall short ones."""

    def __init__(self, score: Callable[[Sequence[Window]], list[float]], threads: int) -> None:
        self._score = score
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        for _ in range(threads):
            threading.Thread(target=self._work, name="weirgate-encoder", daemon=True).start()

    def submit(self, windows: Iterator[Window]) -> Future[list[float]]:
        """The iterator runs on a worker thread. Cancelling the future drops the rest of it."""
        if self._jobs.qsize() >= MAX_WAITING_CHECKS:
            raise QueueFullError
        job = _Job(windows)
        self._jobs.put(job)
        return job.result

    def close(self) -> None:
        self._jobs.put(None)

    def _work(self) -> None:
        while True:
            taken = [self._jobs.get()]
            with suppress(queue.Empty):
                while len(taken) < CHECKS_PER_ROUND:
                    taken.append(self._jobs.get_nowait())
            jobs = [job for job in taken if job and not job.result.done()]
            try:
                self._advance(jobs)
            except Exception as error:
                for job in jobs:
                    with suppress(InvalidStateError):
                        job.result.set_exception(error)
            if None in taken:
                # Passed on, for the other threads.
                self.close()
                return

    def _advance(self, jobs: list[_Job]) -> None:
        work = [(job.upcoming or next(job.windows), job) for job in jobs]
        for batch in _batches_by_length(work):
            logits = self._score([window for window, _ in batch])
            for (_, job), logit in zip(batch, logits, strict=True):
                job.logits.append(logit)
                job.upcoming = next(job.windows, None)
                if job.upcoming:
                    self._jobs.put(job)
                else:
                    with suppress(InvalidStateError):
                        job.result.set_result(job.logits)


def _batches_by_length(work: list[tuple[Window, _Job]]) -> Iterator[list[tuple[Window, _Job]]]:
    batch: list[tuple[Window, _Job]] = []
    for window, job in sorted(work, key=lambda item: len(item[0].token_ids)):
        length = len(window.token_ids)
        if batch and (
            length * (len(batch) + 1) > BATCH_TOKENS
            or length > len(batch[0][0].token_ids) * MAX_PADDING_RATIO
        ):
            yield batch
            batch = []
        batch.append((window, job))
    if batch:
        yield batch
