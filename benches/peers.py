"""Python's other limiters, each in its quickest form, with a limit too large to refuse."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import aiolimiter
import floodgate
import limits
import pyrate_limiter
import token_bucket

Work = tuple[str, dict[str, Any]]


def by_limits(strategy: Callable[[Any], object]) -> Callable[[str], Work]:
    def prepare(place: str) -> Work:
        storage: Any = limits.storage.storage_from_string(place if "/" in place else "memory://")
        storage.reset()
        return "peer.hit(rate)", {
            "peer": strategy(storage),
            "rate": limits.parse(f"{10**9}/second"),
        }

    return prepare


def by_token_bucket(_place: str) -> Work:
    storage = token_bucket.MemoryStorage()
    return "peer.consume('key')", {"peer": token_bucket.Limiter(10**9, 10**9, storage)}


def by_pyrate(_place: str) -> Work:
    """Its bucket alone, without the lock and the clock of its `Limiter` around it."""
    bucket = pyrate_limiter.InMemoryBucket([pyrate_limiter.Rate(10**9, 1000)])
    return "peer.put(Item('key', peer.now()))", {"peer": bucket, "Item": pyrate_limiter.RateItem}


PEERS: dict[str, Callable[[str], Work]] = {
    "floodgate-rs": lambda _: (
        "peer.trigger() is None",
        {"peer": floodgate.JumpingWindow(10**15, timedelta(seconds=1))},
    ),
    "token-bucket": by_token_bucket,
    "limits, moving window": by_limits(limits.strategies.MovingWindowRateLimiter),
    "limits, fixed window": by_limits(limits.strategies.FixedWindowRateLimiter),
    "pyrate-limiter": by_pyrate,
    "aiolimiter": lambda _: (
        "await peer.acquire() is None",
        {"peer": aiolimiter.AsyncLimiter(1e15, 1)},
    ),
}
