"""Start-up, memory and check time of `weirgate serve` with the built-in monitor, on one core."""

import asyncio
import itertools
import os
import random
import statistics
import time
from pathlib import Path

from benchmarks.harness import Gateway, running_gateway, stand_in_model

# Each is one token to the monitor.
WORDS = "the a garden river music window green quiet morning letter train coffee paint walk".split()  # noqa: SIM905
STARTS = 5
REPEATS_BY_TOKENS = {30: 300, 300: 50, 3_000: 10, 30_000: 3}
CLIENTS = 64
LOAD_REQUESTS = 2_000

chooser = random.Random(0)


def unique_text(tokens: int) -> str:
    return " ".join(chooser.choices(WORDS, k=tokens))


async def check_ms(gateway: Gateway, tokens: int) -> float:
    """The gateway's own timing, from handing the text over to having its verdict."""
    body = {"input": unique_text(tokens)}
    async with gateway.http.post(f"{gateway.url}/v1/moderations", json=body) as response:
        response.raise_for_status()
        return float(response.headers["server-timing"].rpartition("=")[2])


async def report_check_times(gateway: Gateway) -> None:
    for tokens, repeats in REPEATS_BY_TOKENS.items():
        times = [await check_ms(gateway, tokens) for _ in range(repeats)]
        median, tail = (
            statistics.median(times),
            statistics.quantiles(times, n=20, method="inclusive")[-1],
        )
        print(
            f"check of {tokens} tokens: median {median:.1f} ms, p95 {tail:.1f} ms, "
            f"{median / tokens:.3f} ms a token ({repeats} runs)"
        )


async def report_load(gateway: Gateway) -> None:
    numbers = itertools.count()

    async def client() -> None:
        while (number := next(numbers)) < LOAD_REQUESTS:
            await gateway.is_blocked(unique_text(30), unique_text(30), stream=number % 2 == 0)

    started = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    rate = LOAD_REQUESTS / (time.perf_counter() - started)
    print(f"{CLIENTS} clients, half streaming, 30 tokens in and out: {rate:.0f} requests/s")


def resident_mb(gateway: Gateway, field: str) -> float:
    status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


async def main() -> None:
    async with stand_in_model() as upstream:
        starts = []
        # The first start may download the backbone, and is not counted.
        for _ in range(STARTS + 1):
            async with running_gateway(upstream) as gateway:
                starts.append(gateway.ready_s)
        print(f"ready: median {statistics.median(starts[1:]):.2f} s, worst {max(starts[1:]):.2f} s")
        async with running_gateway(upstream) as gateway:
            for thread in gateway.process.threads():
                os.sched_setaffinity(thread.id, {max(os.sched_getaffinity(0))})
            print(f"resident when ready: {resident_mb(gateway, 'VmRSS'):.0f} MB")
            await report_check_times(gateway)
            await report_load(gateway)
            print(f"resident after all this: {resident_mb(gateway, 'VmRSS'):.0f} MB")
            print(f"resident at its peak: {resident_mb(gateway, 'VmHWM'):.0f} MB")


if __name__ == "__main__":
    asyncio.run(main())
