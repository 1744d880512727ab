"""Keeps a trading program inside an exchange's API limits.

limiter = tickgate.Limiter(tickgate.Policy.venue("kucoin", tier="vip5"))
place = limiter.route("POST /api/ua/v2/unified/order/place")
if place.allow():
    ...  # send the order
"""

from ._tickgate import Limiter, ManualClock, Permit, Policy, Route, __version__, rate
from .errors import (
    NeverFitsError,
    PolicyError,
    RateLimitedError,
    TickgateError,
    UnknownLimitError,
    UnknownRouteError,
)

__all__ = [
    "Limiter",
    "ManualClock",
    "NeverFitsError",
    "Permit",
    "Policy",
    "PolicyError",
    "RateLimitedError",
    "Route",
    "TickgateError",
    "UnknownLimitError",
    "UnknownRouteError",
    "__version__",
    "rate",
]
