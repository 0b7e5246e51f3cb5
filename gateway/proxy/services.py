"""What all requests of one gateway share."""

import asyncio
import os
from collections.abc import Callable, Collection

from gateway.monitors import open_monitors
from gateway.policy.schema import Policy
from gateway.proxy.access import Access
from gateway.proxy.checker import open_checkers
from gateway.proxy.upstream import Upstream
from gateway.telemetry.audit import AuditLog
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.record import Record

CLOSE_POLLS = 500
CLOSE_POLL_S = 0.01


class Services:
    def __init__(
        self, policy: Policy, audit: str | os.PathLike[str], exposed: bool, routes: Collection[str]
    ) -> None:
        self.policy = policy
        self.policy_digest = policy.digest()
        self.exposed = exposed
        self.access = Access(policy, exposed)
        self.upstream = Upstream(policy.upstream, self.access)
        self.audit = AuditLog(audit)
        self._monitors = open_monitors(policy)
        self.revisions = {name: monitor.revision for name, monitor in self._monitors.items()}
        self.checkers = open_checkers(policy, self._monitors)
        self.in_flight = 0
        self.shadow_tasks: set[asyncio.Task[None]] = set()
        self.metrics = Metrics(routes, lambda: self.in_flight)

    def file(self, record: Record, amend: Callable[[], None] | None = None) -> bool:
        """Write and count a record. One that has to wait is first amended to say what follows."""
        written = self.audit.write(record)
        if not written:
            if amend:
                amend()
            self.audit.keep(record)
            self.metrics.audit_failures.inc()
        self.metrics.observe(record)
        return written

    async def close(self) -> None:
        # Requests that the server has just cancelled still have their records to write.
        for _ in range(CLOSE_POLLS):
            if self.in_flight:
                await asyncio.sleep(CLOSE_POLL_S)
        if self.shadow_tasks:
            timeout_s = self.policy.limits.drain_timeout_s
            _, unfinished = await asyncio.wait(self.shadow_tasks, timeout=timeout_s)
            for task in unfinished:
                task.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)
        await self.upstream.close()
        for monitor in self._monitors.values():
            await monitor.close()
        self.audit.close()
