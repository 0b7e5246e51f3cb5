"""Concurrent checks share batches, and none can stall or break the others."""

import itertools
import threading

import pytest

from gateway.probes import batcher as batcher_module
from gateway.probes.batcher import Batcher, QueueFullError
from gateway.probes.windows import Window


def window(token, length=10):
    return Window([token] * length, [0] * length)


class Scorer:
    """Scores a window as its token. The first batch waits, so that later checks queue up."""

    def __init__(self):
        self.batches, self.busy, self.resume = [], threading.Event(), threading.Event()

    def __call__(self, windows):
        self.busy.set()
        assert self.resume.wait(30)
        self.batches.append([each.token_ids[0] for each in windows])
        return [1 / token for token in self.batches[-1]]


@pytest.fixture
def scorer():
    return Scorer()


@pytest.fixture
def batcher(scorer):
    batcher = Batcher(scorer, threads=1)
    batcher.submit(iter([window(1)]))
    assert scorer.busy.wait(30)
    yield batcher
    scorer.resume.set()
    batcher.close()


def test_waiting_checks_of_like_length_share_a_batch(batcher, scorer):
    futures = [batcher.submit(iter([each])) for each in (window(2), window(4, 100), window(5))]
    scorer.resume.set()
    assert [future.result(30) for future in futures] == [[0.5], [0.25], [0.2]]
    assert scorer.batches == [[1], [2, 5], [4]]


def test_an_endless_text_does_not_stall_a_short_one(batcher, scorer):
    endless = batcher.submit(itertools.repeat(window(2)))
    short = batcher.submit(iter([window(4), window(5)]))
    scorer.resume.set()
    assert short.result(30) == [0.25, 0.2]
    assert endless.cancel()


def test_a_cancelled_check_is_not_scored(batcher, scorer):
    batcher.submit(iter([window(2)])).cancel()
    kept = batcher.submit(iter([window(4)]))
    scorer.resume.set()
    assert (kept.result(30), scorer.batches) == ([0.25], [[1], [4]])


def test_a_failure_reaches_the_caller_and_the_worker_lives_on(batcher, scorer):
    scorer.resume.set()
    with pytest.raises(ZeroDivisionError):
        batcher.submit(iter([window(0)])).result(30)
    assert batcher.submit(iter([window(2)])).result(30) == [0.5]


def test_r40_the_queue_is_bounded(batcher, monkeypatch):
    monkeypatch.setattr(batcher_module, "MAX_WAITING_CHECKS", 1)
    batcher.submit(iter([window(2)]))
    with pytest.raises(QueueFullError):
        batcher.submit(iter([window(2)]))
