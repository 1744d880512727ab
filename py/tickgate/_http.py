"""What the HTTP client integrations have in common."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from ._tickgate import Limiter, Permit, Route

Request = TypeVar("Request")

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

    def route(self, request: Request, method: str, url: object) -> Route:
        return self.limiter.route_for(method, str(url), self.key(request) if self.key else None)

    def patience(self, route: Route, headers: Mapping[str, Any]) -> float | None:
        """The user's timeout, or less if the request's signature would not last."""
        if route.signature is None:
            return self.timeout
        longest, header = route.signature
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


def wants_body(permit: Permit, status: int, headers: Mapping[str, str]) -> bool:
    """Whether to read a reply's body to settle it. A long one is left for the caller to stream."""
    useful, length = permit.route.useful_body(status), headers.get("content-length", "")
    if length.isdecimal():
        return 0 < int(length) <= useful or (status >= 400 and useful > 0)
    is_json = headers.get("content-type", "").startswith("application/json")
    return useful > 0 and (status >= 400 or (is_json and useful >= 1 << 20))


@contextmanager
def sending(permit: Permit, never_sent: Callable[[BaseException], bool]) -> Iterator[None]:
    """Accounts for a request that ends without a reply, and frees its cap slots in any case.

    A client cannot see an order being funded, so a slot that it kept would stay taken.
    """
    try:
        yield
    except BaseException as error:
        permit.cancel() if never_sent(error) else permit.settle(NO_REPLY)
        raise
    finally:
        permit.release()
