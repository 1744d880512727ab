"""What the HTTP client integrations have in common."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, Generic, Self, TypeVar

from ._tickgate import Limiter, Permit, Route

Request = TypeVar("Request")
NeverSent = Callable[[BaseException], bool]

NO_REPLY = 599
"""What a request is settled with when it may have reached the venue, but nothing came back."""

REMEMBERED_SIGNATURES = 4096


class Gate(Generic[Request]):
    """Finds a request's route, and how long it may wait."""

    def __init__(
        self,
        limiter: Limiter,
        timeout: float | None,
        key: Callable[[Request], str | int | None] | None,
    ) -> None:
        self.limiter, self.timeout, self.key = limiter, timeout, key
        self.first_seen: OrderedDict[str, float] = OrderedDict()
        self.lock = threading.Lock()

    def routes(self, request: Request, method: str, url: object, body: object) -> list[Route]:
        return self.limiter.routes_for(method, str(url), body, self.key and self.key(request))

    def patience(self, routes: list[Route], headers: Mapping[str, Any]) -> float | None:
        """The user's timeout, or less if the request's signature would not last."""
        if (signature := routes[0].signature) is None:
            return self.timeout
        longest, header = signature
        if header is not None:
            if header not in headers:
                return self.timeout
            longest = max(0, longest - self.age(headers[header]))
        return longest if self.timeout is None else min(longest, self.timeout)

    def age(self, signature: str) -> float:
        """A redirect or a retry carries the signature of the first attempt."""
        now = time.monotonic()
        with self.lock:
            first = self.first_seen.setdefault(signature, now)
            if len(self.first_seen) > REMEMBERED_SIGNATURES:
                self.first_seen.popitem(last=False)
        return now - first


class Sending:
    """A request's permits, as a block: it accounts for a request that ends without a reply.

    Cap slots are freed in any case. A client cannot see an order being funded, so a slot that it
    kept would stay taken.
    """

    __slots__ = ("never_sent", "permits", "route")

    def __init__(self, route: Route, permits: list[Permit], never_sent: NeverSent) -> None:
        self.route, self.permits, self.never_sent = route, permits, never_sent

    def wants_body(self, status: int, headers: Mapping[str, str]) -> bool:
        length, kind = headers.get("content-length"), headers.get("content-type")
        return self.route.wants_body(status, length, kind)

    def settle(self, status: int, headers: Any = None, body: bytes | str | None = None) -> None:
        for permit in self.permits:
            permit.settle(status, headers, body)

    def end(self, error: BaseException | None) -> None:
        for permit in self.permits:
            if error is not None:
                permit.cancel() if self.never_sent(error) else permit.settle(NO_REPLY)
            permit.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.end(error)


def _with_the_rest(first: Permit, routes: list[Route]) -> list[Permit]:
    """Permits for all of `routes`, or none. A route that refuses is moved to the front.

    Holding one permit while waiting for another would send the request long after its admission.
    """
    permits = [first]
    try:
        for route in routes[1:]:
            if (permit := route.try_acquire()) is None:
                routes.insert(0, routes.pop(len(permits)))
                return []
            permits.append(permit)
        return permits
    finally:
        if len(permits) < len(routes):
            for permit in permits:
                permit.cancel()


def _left(timeout: float | None, start: float) -> float | None:
    return timeout and max(0, start + timeout - time.monotonic())


def admit_now(routes: list[Route], never_sent: NeverSent) -> Sending | None:
    """Admits a request that need not wait."""
    permit = routes[0]._try_unqueued() if len(routes) == 1 else None
    return permit and Sending(routes[0], [permit], never_sent)


def admit(routes: list[Route], timeout: float | None, never_sent: NeverSent) -> Sending:
    start, left = time.monotonic(), timeout
    while not (permits := _with_the_rest(routes[0].acquire(1, left), routes)):
        left = _left(timeout, start)
    return Sending(routes[0], permits, never_sent)


async def admit_async(routes: list[Route], timeout: float | None, never_sent: NeverSent) -> Sending:
    start, left = time.monotonic(), timeout
    while not (permits := _with_the_rest(await routes[0].acquire_async(1, left), routes)):
        left = _left(timeout, start)
    return Sending(routes[0], permits, never_sent)
