"""KuCoin, Kotova and Bulk, simulated from their published rules. Nothing here uses tickgate.

Times are seconds since the Unix epoch, on the venue's clock.
"""

import json
import math
from dataclasses import dataclass, field
from typing import Protocol


@dataclass
class Reply:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: str = "{}"
    spent: int = 0  # units of the budget that the venue is scored on


class Venue(Protocol):
    def answer(self, route: str, n: int, now: float) -> Reply: ...

    def budget(self, start: float, end: float) -> float:
        """The most that a client with perfect knowledge could spend between two times."""


@dataclass
class Quota:
    """So many units until `closes`."""

    size: int
    closes: float = 0.0
    left: int = 0

    def reopen(self, now: float, closes: float) -> None:
        if now >= self.closes:
            self.closes, self.left = closes, self.size

    def take(self, units: int) -> bool:
        fits = units <= self.left
        self.left -= units if fits else 0
        return fits


class KuCoin:
    """The unified pool: a second that starts with the first request to arrive."""

    def __init__(self, size: int = 300) -> None:
        self.pool = Quota(size)

    def answer(self, route: str, n: int, now: float) -> Reply:
        weight = {"cancel-batch": 4, "cancel-all": 20}.get(route.rpartition("/")[2], 1)
        return self.spend(weight, now)

    def spend(self, weight: int, now: float) -> Reply:
        self.pool.reopen(now, closes=now + 1)
        taken = self.pool.take(weight)
        headers = {
            "gw-ratelimit-limit": str(self.pool.size),
            "gw-ratelimit-remaining": str(self.pool.left),
            "gw-ratelimit-reset": str(int((self.pool.closes - now) * 1000)),
        }
        if taken:
            return Reply(200, headers, '{"code":"200000"}', weight)
        message = "Too many requests. User-level rate limit exceeded."
        return Reply(429, headers, json.dumps({"code": "429000", "msg": message}))

    def budget(self, start: float, end: float) -> float:
        return self.pool.size * math.ceil(end - start)


class Kotova:
    """Units per minute of the clock. The order caps are left out."""

    def __init__(self, size: int = 250) -> None:
        self.units = Quota(size)

    def answer(self, route: str, n: int, now: float) -> Reply:
        weight = 50 if route == "POST /x/v1/orders" else 1
        self.units.reopen(now, closes=(now // 60 + 1) * 60)
        taken = self.units.take(weight)
        reset = math.ceil(self.units.closes - now)
        headers = {
            "X-Kotova-Weight": str(weight),
            "RateLimit-Policy": f'"units";q={self.units.size};w=60',
            "RateLimit": f'"units";r={self.units.left};t={reset}',
        }
        if taken:
            return Reply(200, headers, spent=weight)
        error = {"code": "rate_limited", "details": {"weight": weight, "reset_seconds": reset}}
        return Reply(429, headers | {"Retry-After": str(reset)}, json.dumps({"error": error}))

    def budget(self, start: float, end: float) -> float:
        return self.units.size * (end // 60 - start // 60 + 1)


class Bulk:
    """Two buckets that gain five tokens a second: 150 requests, and 64 actions."""

    def __init__(self) -> None:
        self.requests, self.actions, self.filled_at = 150.0, 64.0, 0.0

    def answer(self, route: str, n: int, now: float) -> Reply:
        gained, self.filled_at = 5 * (now - self.filled_at), now
        self.requests = min(150, self.requests + gained)
        self.actions = min(64, self.actions + gained)
        actions = n if route == "POST /api/v1/order" else 0
        if self.requests < 1 or self.actions < actions:
            return Reply(429, body="<html><h1>429 Too Many Requests</h1></html>")
        self.requests -= 1
        self.actions -= actions
        return Reply(200, spent=actions)

    def budget(self, start: float, end: float) -> float:
        return 64 + 5 * (end - start)
