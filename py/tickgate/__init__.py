"""Keeps a trading program inside an exchange's API limits.

limiter = tickgate.Limiter(tickgate.Policy.venue("kucoin", tier="vip5"))
place = limiter.route("POST /api/ua/v2/unified/order/place")
if place.allow():
    ...  # send the order
"""

from ._tickgate import (
    Allocation,
    Limiter,
    ManualClock,
    Permit,
    Policy,
    Route,
    Session,
    __version__,
    rate,
)
from .errors import (
    NeverFitsError,
    PolicyError,
    RateLimitedError,
    SharingError,
    TickgateError,
    UnknownLimitError,
    UnknownRouteError,
)
from .replies import Outcome

__all__ = [
    "Allocation",
    "Limiter",
    "ManualClock",
    "NeverFitsError",
    "Outcome",
    "Permit",
    "Policy",
    "PolicyError",
    "RateLimitedError",
    "Route",
    "Session",
    "SharingError",
    "TickgateError",
    "UnknownLimitError",
    "UnknownRouteError",
    "__version__",
    "rate",
]
