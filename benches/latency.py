"""What single calls take when they are far apart, and how waits end."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from policies import limit, policy
from report import Findings, Row, Table
from workers import Job, Worker, quantile

import tickgate

BUCKET = Job(work="allow", policy=policy(limit("bucket")))
# A burst fills it, and a pause outlasts its period.
SLIDING = Job(work="allow", policy=policy(limit("sliding window", 1001, "5ms", ', guard = "0s"')))
JOBS = {
    "Rust: the stopwatch alone": Job(work="nothing"),
    "Rust: bucket": BUCKET,
    "Rust: sliding window": SLIDING,
    "Rust: governor": Job(work="governor"),
    "Rust: ratelimit": Job(work="ratelimit"),
    "C: bucket": replace(BUCKET, language="C"),
    "C: folly": Job(work="folly", language="C"),
    "Python: an empty method": Job(work="nothing", language="Python"),
    "Python: bucket": replace(BUCKET, language="Python"),
    "Python: sliding window": replace(SLIDING, language="Python"),
    "Python: floodgate-rs": Job(work="floodgate-rs", language="Python"),
    "Python: limits, fixed window": Job(work="limits, fixed window", language="Python"),
}
HEADER: Row = ["Work", "p50", "p99", "p99.9", "Maximum"]


def tail(label: str, timing: str, calls: int) -> Row:
    worker = Worker(JOBS[label].language)
    times = worker.round(replace(JOBS[label], timing=timing, calls=calls))
    worker.process.communicate()
    return [label, *(f"{quantile(times, share):,.0f}" for share in (0.5, 0.99, 0.999, 1))]


def cold(_: Findings) -> Table:
    """On a cold cache

    Each of 20,000 calls is timed by itself, after 4 MiB of other memory has been swept through the
    core's caches. The stopwatch is in the figures, and so is the very first call.
    """
    yield HEADER
    yield from (tail(label, "cold", 20_000) for label in JOBS)


def paused(_: Findings) -> Table:
    """After a pause

    The same for 1,000 calls, each after a burst of 999 and then 110 ms of sleep. By then tickgate
    no longer trusts the time-stamp counter, and asks the system's clock, where governor goes on
    trusting it. The rows run at the same time, in a process each.
    """
    yield HEADER
    with ThreadPoolExecutor(len(JOBS)) as pool:
        yield from pool.map(lambda label: tail(label, "pause", 1000), JOBS)


def route(text: str) -> tickgate.Route:
    return tickgate.Limiter(tickgate.Policy.from_toml(policy(text)), shared=False).route("x")


async def lateness(wait: Callable[[tickgate.Route], Awaitable[object]]) -> list[float]:
    paced, late = route(limit("sliding window", 1, "3300us", ', guard = "0s"')), []
    for _ in range(300):
        due = time.perf_counter() + paced.wait_time()
        await wait(paced)
        late.append((time.perf_counter() - due) * 1e6)
    return late


async def handovers(waiters: int) -> list[float]:
    slot, times = route(limit("cap", 1)), list[float]()

    async def take_turns() -> None:
        while len(times) < 30_000:
            with await slot.acquire_async():
                times.append(time.perf_counter() * 1e6)
                await asyncio.sleep(0)

    await asyncio.gather(*(take_turns() for _ in range(waiters)))
    return [times[i + 1] - times[i] for i in range(1000, 29_000)]


def waiting(_: Findings) -> Table:
    """Waiting

    Microseconds, in Python: how long after its budget has come back a waiter is admitted, and the
    time from one grant to the next while one slot passes down a queue.
    """

    async def block(paced: tickgate.Route) -> None:
        paced.acquire()

    yield ["Work", "p50", "p99"]
    for label, work in {
        "lateness of a thread": lambda: lateness(block),
        "lateness of an asyncio task": lambda: lateness(tickgate.Route.acquire_async),
        "a grant among 10 tasks": lambda: handovers(10),
        "a grant among 10,000 tasks": lambda: handovers(10_000),
    }.items():
        times = asyncio.run(work())  # type: ignore[no-untyped-call]
        yield [label, quantile(times, 0.5), quantile(times, 0.99)]
