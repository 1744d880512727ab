"""requests: `session.mount("https://", tickgate.requests.Adapter(limiter))`."""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any, Self

import requests
from requests.adapters import HTTPAdapter
from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import ConnectTimeoutError, HTTPError, MaxRetryError

from ._http import NO_REPLY, Gate, sending, wants_body
from ._tickgate import Limiter, Permit
from .errors import TickgateError


def _never_sent(error: BaseException | None) -> bool:
    """urllib3 counts a refused connection and an unknown host as a `ConnectTimeoutError`."""
    if isinstance(error, requests.ConnectionError) and error.args:
        error = error.args[0]
    return isinstance(
        error.reason if isinstance(error, MaxRetryError) else error, ConnectTimeoutError
    )


class _Attempts:
    """The permits of one request, which urllib3 may send several times."""

    def __init__(self, admit: Callable[[], Permit], stack: ExitStack) -> None:
        self.admit, self.stack = admit, stack
        self.next()

    def next(self) -> None:
        self.permit = self.admit()
        self.stack.enter_context(sending(self.permit, _never_sent))

    def failed(self, response: BaseHTTPResponse | None, error: Exception | None) -> None:
        """Settles an attempt whose reply the caller will never see."""
        if response is not None:
            body = b""
            try:
                if wants_body(self.permit, response.status, response.headers):
                    body = response.read(decode_content=True)
            except HTTPError:
                pass  # The status and the headers still count.
            self.permit.settle(response.status, response.headers, body)
        else:
            self.permit.cancel() if _never_sent(error) else self.permit.settle(NO_REPLY)
        self.permit.release()


_attempts: ContextVar[_Attempts] = ContextVar("tickgate_attempts")


class _Charged(Retry):
    """urllib3 calls `increment` after an attempt has failed, and `sleep` before the next."""

    def increment(
        self,
        method: str | None = None,
        url: str | None = None,
        response: BaseHTTPResponse | None = None,
        error: Exception | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Self:
        try:
            following = super().increment(method, url, response, error, *args, **kwargs)
        except MaxRetryError:
            if self.raise_on_status:  # Otherwise the caller gets this reply.
                _attempts.get().failed(response, error)
            raise
        _attempts.get().failed(response, error)
        return following

    def sleep(self, response: BaseHTTPResponse | None = None) -> None:
        super().sleep(response)
        _attempts.get().next()


class Adapter(HTTPAdapter):
    """Waits for each request's turn, sends it, and settles the reply.

    A request that cannot go within `timeout` seconds, or while its signature lasts, raises
    `RateLimitedError` unsent. `key` gives a request's key where limits are keyed. Other options are
    `HTTPAdapter`'s; each of its `max_retries` is charged too.
    """

    def __init__(
        self,
        limiter: Limiter,
        *,
        timeout: float | None = None,
        key: Callable[[requests.PreparedRequest], str | int | None] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._gate = Gate(limiter, timeout, key)
        self.max_retries = copy.copy(self.max_retries)
        self.max_retries.__class__ = type("Retry", (_Charged, type(self.max_retries)), {})

    def send(
        self, request: requests.PreparedRequest, *args: Any, **kwargs: Any
    ) -> requests.Response:
        route = self._gate.route(request, request.method or "GET", request.url)
        n = route.items(request.body) if route.counts_items else 1
        with ExitStack() as stack:
            attempts = _Attempts(
                lambda: route.acquire(n, self._gate.patience(route, request.headers)), stack
            )
            stack.callback(_attempts.reset, _attempts.set(attempts))
            try:
                response = super().send(request, *args, **kwargs)
            except requests.ConnectionError as error:
                # requests wraps any OSError, which a retry's `RateLimitedError` is.
                if error.args and isinstance(error.args[0], TickgateError):
                    raise error.args[0] from None
                raise
            permit, status, headers = attempts.permit, response.status_code, response.headers
            permit.settle(
                status, headers, response.content if wants_body(permit, status, headers) else b""
            )
        return response
