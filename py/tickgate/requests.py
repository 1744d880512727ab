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

from ._http import Gate, Sending, admit
from ._tickgate import Limiter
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

    def __init__(self, admit: Callable[[], Sending], stack: ExitStack) -> None:
        self.admit, self.stack = admit, stack
        self.next()

    def next(self) -> None:
        self.sending = self.stack.enter_context(self.admit())

    def failed(self, response: BaseHTTPResponse | None, error: Exception | None) -> None:
        """Settles an attempt whose reply the caller will never see."""
        if response is not None:
            body = b""
            try:
                if self.sending.wants_body(response.status, response.headers):
                    body = response.read(decode_content=True)
            except HTTPError:
                pass  # The status and the headers still count.
            self.sending.settle(response.status, response.headers, body)
        self.sending.end(error)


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
        body = request.body if isinstance(request.body, str | bytes) else None
        routes = self._gate.routes(request, request.method or "GET", request.url, body)
        with ExitStack() as stack:
            attempts = _Attempts(
                lambda: admit(routes, self._gate.patience(routes, request.headers), _never_sent),
                stack,
            )
            stack.callback(_attempts.reset, _attempts.set(attempts))
            try:
                response = super().send(request, *args, **kwargs)
            except requests.ConnectionError as error:
                # requests wraps any OSError, which a retry's `RateLimitedError` is.
                if error.args and isinstance(error.args[0], TickgateError):
                    raise error.args[0] from None
                raise
            sending, status, headers = attempts.sending, response.status_code, response.headers
            sending.settle(
                status, headers, response.content if sending.wants_body(status, headers) else b""
            )
        return response
