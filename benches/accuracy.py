"""Refusals against budget used: each limiter paces a greedy bot for a simulated KuCoin."""

import asyncio
import random
import sys
import time
from collections.abc import Callable
from datetime import timedelta

import aiolimiter
import floodgate
import limits
import pyrate_limiter
import token_bucket
from report import Findings, Table
from workers import ROOT

import tickgate

sys.path.append(str(ROOT / "examples"))
from venues import KuCoin

SIZE, SECONDS = 300, 21
DELAY = (0.005, 0.045)


def limiters() -> dict[str, Callable[[], object]]:
    policy, rate = tickgate.Policy.venue("kucoin"), limits.parse(f"{SIZE}/second")
    moving = limits.strategies.MovingWindowRateLimiter(limits.storage.MemoryStorage())
    fixed = limits.strategies.FixedWindowRateLimiter(limits.storage.MemoryStorage())
    gate = floodgate.JumpingWindow(SIZE, timedelta(seconds=1))
    bucket = token_bucket.Limiter(SIZE, SIZE, token_bucket.MemoryStorage())

    def pyrate(milliseconds: int) -> Callable[[], object]:
        log = pyrate_limiter.InMemoryBucket([pyrate_limiter.Rate(SIZE, milliseconds)])
        return lambda: log.put(pyrate_limiter.RateItem("key", time.monotonic_ns() // 10**6))

    return {
        "tickgate": tickgate.Limiter(policy, shared=False).route("ws.order").allow,
        "pyrate-limiter, padded by 50 ms": pyrate(1050),
        "pyrate-limiter": pyrate(1000),
        "limits, moving window": lambda: moving.hit(rate),
        "limits, fixed window": lambda: fixed.hit(rate),
        "floodgate-rs": lambda: gate.trigger() is None,
        "token-bucket": lambda: bucket.consume("key"),
    }


async def departures() -> dict[str, list[float]]:
    """Every limiter is asked once a millisecond, on the real clock."""
    asked, leaky = limiters(), aiolimiter.AsyncLimiter(SIZE, 1)
    sent: dict[str, list[float]] = {name: [] for name in [*asked, "aiolimiter"]}
    start = time.monotonic()
    while (now := time.monotonic() - start) < SECONDS:
        for name, allow in asked.items():
            sent[name] += [time.monotonic() - start] * bool(allow())
        if leaky.has_capacity():
            await leaky.acquire()
            sent["aiolimiter"].append(now)
        time.sleep(0.001 - now % 0.001)
    return sent


def accuracy(findings: Findings) -> Table:
    """Refusals against budget used

    A bot asks each limiter once a millisecond for 21 s. Its requests then reach a simulated KuCoin,
    which allows 300 a second, after 5 to 45 ms. Each peer is set to the published limit;
    pyrate-limiter is also shown with its period lengthened to match tickgate's guard. No reply is
    settled.
    """
    yield ["Limiter", "Sent", "Refused", "Budget used"]
    for name, times in asyncio.run(departures()).items():
        venue, dice = KuCoin(SIZE), random.Random(1)
        arrivals = sorted(time + dice.uniform(*DELAY) for time in times)
        accepted = sum(venue.spend(1, arrival).spent for arrival in arrivals if arrival < SECONDS)
        sent = sum(arrival < SECONDS for arrival in arrivals)
        used = accepted / venue.budget(0, SECONDS)
        findings.accuracy[name] = (1 - accepted / sent, used)
        yield [name, f"{sent:,}", f"{sent - accepted:,}", f"{used:.1%}"]
