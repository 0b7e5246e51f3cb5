"""Prometheus metrics, taken from records so that the two always agree."""

from collections.abc import Callable, Collection
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from gateway.policy.decision import is_flagged
from gateway.telemetry.record import Outcome, Record

SCORE_BUCKETS = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1)
SECONDS_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
OTHER_ROUTE = "other"


class Metrics:
    """Every label comes from the code or the policy, never from a request."""

    def __init__(self, routes: Collection[str], in_flight: Callable[[], int]) -> None:
        self._routes = routes
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter(
            "weirgate_requests",
            "Requests, one per record.",
            ["route", "outcome"],
            registry=registry,
        )
        self._checks = Counter(
            "weirgate_checks",
            "Checks, by result: pass, flag or error.",
            ["stage", "monitor", "result", "cached"],
            registry=registry,
        )
        self._scores = Histogram(
            "weirgate_score",
            "Monitor scores, leaving out cached repeats.",
            ["stage", "monitor"],
            buckets=SCORE_BUCKETS,
            registry=registry,
        )
        seconds = Histogram(
            "weirgate_time_seconds",
            "Time per request in the monitor, the upstream and the gateway itself.",
            ["component"],
            buckets=SECONDS_BUCKETS,
            registry=registry,
        )
        self._seconds = {name: seconds.labels(name) for name in ("monitor", "upstream", "gateway")}
        self.audit_failures = Counter(
            "weirgate_audit_failures", "Records not written in time.", registry=registry
        )
        gauge = Gauge("weirgate_requests_in_flight", "Requests being served.", registry=registry)
        gauge.set_function(in_flight)
        # A series that starts at zero lets rate() see its first event.
        for route in (*routes, OTHER_ROUTE):
            for outcome in get_args(Outcome):
                self._requests.labels(route, outcome)

    def observe(self, record: Record) -> None:
        route = record.route if record.route in self._routes else OTHER_ROUTE
        self._requests.labels(route, record.outcome).inc()
        for check in record.checks:
            result = "error" if check.error else "flag" if is_flagged(check) else "pass"
            self._checks.labels(check.stage, check.monitor, result, str(check.cached).lower()).inc()
            if check.assessment and not check.cached:
                self._scores.labels(check.stage, check.monitor).observe(check.assessment.score)
        for component in ("monitor", "upstream"):
            if seconds := record.clock.waits[component]:
                self._seconds[component].observe(seconds)
        self._seconds["gateway"].observe(record.clock.own)
