"""Times tickgate from Python beside its peers, and fails if a ratio is below its target."""

import asyncio
import statistics
import sys
import time
import timeit
from collections.abc import Awaitable, Callable
from datetime import timedelta
from pathlib import Path

import aiolimiter
import floodgate
import limits

import tickgate

CALLS, ROUNDS = 100_000, 11
Round = Callable[[], float]
POLICY = tickgate.Policy.load(Path(__file__).with_name("policy.toml"))


def preset(venue: str, route: str) -> tickgate.Route:
    """A preset's route on the machine's clock, with limits too large to refuse it."""
    limiter = tickgate.Limiter(tickgate.Policy.venue(venue), shared=False)
    for limit in limiter.route(route).costs():
        limiter.set_size(limit, 4_000_000_000)
    return limiter.route(route)


NAMES = {
    **{name: tickgate.Limiter(POLICY).route(name) for name in POLICY.routes},
    "place": preset("kucoin", "POST /api/ua/v2/unified/order/place"),
    "order": preset("kotova", "POST /x/v1/orders"),
    "gate": floodgate.JumpingWindow(10**15, timedelta(seconds=1)),
    "second": limits.parse("1000000000/second"),
    "headers": {
        "content-type": "application/json",
        "content-length": "17",
        "gw-ratelimit-limit": "4000000000",
        "gw-ratelimit-remaining": "3999999999",
        "gw-ratelimit-reset": "489",
    },
    "body": b'{"code":"200000"}',
    "message": '{"code":"200000","rateLimit":{"remaining":3999999999,"reset":489}}',
}


def calls(check: str) -> Round:
    """Each call has to be true, which shows that it takes the path that it names."""
    return lambda: timeit.timeit(f"assert {check}", globals=NAMES, number=CALLS) * 1e9 / CALLS


def moving_window() -> float:
    """limits keeps a list of its hits. Starting afresh every 300 calls keeps that short."""

    def one_round() -> float:
        window = limits.strategies.MovingWindowRateLimiter(limits.storage.MemoryStorage())
        names = NAMES | {"window": window}
        return timeit.timeit("assert window.hit(second)", globals=names, number=300) * 1e9 / 300

    return statistics.median(one_round() for _ in range(10))


def awaits(make: Callable[[], Callable[[], Awaitable[object]]]) -> Round:
    async def one_round() -> float:
        acquire, start = make(), time.perf_counter()
        for _ in range(CALLS):
            await acquire()
        return (time.perf_counter() - start) * 1e9 / CALLS

    return lambda: asyncio.run(one_round())


def compare(work: str, must: float, aim: float, *rounds: Round) -> bool:
    turns = [[one_round() for one_round in rounds] for _ in range(ROUNDS)]
    ours, peer = map(statistics.median, zip(*turns, strict=True))
    ratio: float = peer / ours
    verdict = "aim met" if ratio >= aim else "ok" if ratio >= must else "MISSED"
    print(f"{work:52} {ours:8.2f} {peer:9.2f} {ratio:6.2f} {must:5.2f} {aim:5.2f}  {verdict}")
    return ratio >= must


def targets() -> bool:
    print(f"\n{'Python':52} {'ns':>8} {'peer':>9} {'ratio':>6} {'must':>5} {'aim':>5}")
    gate = calls("gate.trigger() is None")
    bucket = tickgate.Limiter(POLICY).route("bucket")
    met = [
        compare("bucket, allow; floodgate-rs", 1.8, 2.5, calls("bucket.allow()"), gate),
        compare("bucket, try_acquire; floodgate-rs", 1.1, 2, calls("bucket.try_acquire()"), gate),
        compare(
            "KuCoin order, one limit; limits", 40, 70, calls("place.try_acquire()"), moving_window
        ),
        compare(
            "Kotova order, three limits; limits",
            30,
            50,
            calls("order.try_acquire()"),
            moving_window,
        ),
        compare(
            "await acquire_async; aiolimiter",
            4,
            8,
            awaits(lambda: bucket.acquire_async),
            awaits(lambda: aiolimiter.AsyncLimiter(1e15, 1).acquire),
        ),
    ]
    return all(met)


def other_paths() -> None:
    for work, check in {
        "try_acquire and settle, with a report in headers": "settle(200, headers, body)",
        "try_acquire and settle_message, with a report": "settle_message(message)",
    }.items():
        one_round = calls(f"not reported.try_acquire().{check}.refused")
        print(f"{work:52} {statistics.median(one_round() for _ in range(ROUNDS)):8.2f}")


async def lateness(wait: Callable[[tickgate.Route], Awaitable[object]]) -> list[float]:
    """How long after its budget came back each of 300 waits ended, in microseconds."""
    route, late = tickgate.Limiter(POLICY).route("paced"), []
    for _ in range(300):
        due = time.perf_counter() + route.wait_time()
        await wait(route)
        late.append((time.perf_counter() - due) * 1e6)
    return sorted(late)


async def handover(waiters: int) -> float:
    """The time per grant while one slot passes down a queue of this length, in microseconds."""
    route, left = tickgate.Limiter(POLICY).route("slot"), 30_000
    times: list[float] = []

    async def take_turns() -> None:
        nonlocal left
        while left > 0:
            with await route.acquire_async():
                left -= 1
                times.append(time.perf_counter())
                await asyncio.sleep(0)

    await asyncio.gather(*(take_turns() for _ in range(waiters)))
    return (times[29_000] - times[1000]) * 1e6 / 28_000


def waiting() -> None:
    async def block(route: tickgate.Route) -> None:
        route.acquire()

    print(f"\n{'Python, waiting':52} {'us':>8} {'p99':>9}")

    async def suspend(route: tickgate.Route) -> None:
        await route.acquire_async()

    for work, wait in {"a thread": block, "asyncio": suspend}.items():
        late = asyncio.run(lateness(wait))
        print(f"{'lateness of ' + work:52} {late[150]:8.0f} {late[297]:9.0f}")
    for waiters in (10, 10_000):
        print(f"{f'a grant among {waiters:,} tasks':52} {asyncio.run(handover(waiters)):8.0f}")


if __name__ == "__main__":
    all_met = targets()
    other_paths()
    waiting()
    sys.exit(not all_met)
