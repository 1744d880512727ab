"""httpx: `httpx.Client(transport=tickgate.httpx.Transport(limiter))`."""

from collections.abc import Callable
from contextlib import suppress
from typing import cast

import httpx

from ._http import Gate, admit, admit_async
from ._tickgate import Limiter

Key = Callable[[httpx.Request], str | int | None]


def _never_sent(error: BaseException) -> bool:
    unsent = (
        httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout | httpx.UnsupportedProtocol
    )
    return isinstance(error, unsent)


def _is_worth_reading(gate: Gate[httpx.Request], request: httpx.Request) -> bool:
    """A body that is streamed is read beforehand only if the cost depends on it."""
    is_in_memory = isinstance(request.stream, httpx.ByteStream)
    return is_in_memory or gate.limiter.reads_body(request.method, str(request.url))


def _keep(response: httpx.Response, headers: dict[str, str], raw: bytes) -> bytes:
    """Puts a body that has been read back for the caller, and returns it decoded."""
    response.stream = httpx.ByteStream(raw)
    if "content-encoding" not in headers:
        return raw
    with suppress(httpx.DecodingError):
        return httpx.Response(200, headers=response.headers, content=raw).content
    return b""


class Transport(httpx.BaseTransport):
    """Waits for each request's turn, sends it through `transport`, and settles the reply.

    A request that cannot go within `timeout` seconds, or while its signature lasts, raises
    `RateLimitedError` unsent. `key` gives a request's key where limits are keyed.
    """

    def __init__(
        self,
        limiter: Limiter,
        transport: httpx.BaseTransport | None = None,
        *,
        timeout: float | None = None,
        key: Key | None = None,
    ) -> None:
        self._gate = Gate(limiter, timeout, key)
        self._transport = transport or httpx.HTTPTransport()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        body = request.read() if _is_worth_reading(self._gate, request) else None
        routes = self._gate.routes(request, request.method, request.url, body)
        with admit(routes, self._gate.patience(routes, request.headers), _never_sent) as sending:
            response, body = self._transport.handle_request(request), b""
            headers = dict(response.headers.items())  # Its own look-ups are slow.
            if sending.wants_body(response.status_code, headers):
                stream = cast(httpx.SyncByteStream, response.stream)
                try:
                    body = _keep(response, headers, b"".join(stream))
                finally:
                    stream.close()
            sending.settle(response.status_code, response.headers.raw, body)
        return response

    def close(self) -> None:
        self._transport.close()


class AsyncTransport(httpx.AsyncBaseTransport):
    """`Transport` for `httpx.AsyncClient`, on asyncio."""

    def __init__(
        self,
        limiter: Limiter,
        transport: httpx.AsyncBaseTransport | None = None,
        *,
        timeout: float | None = None,
        key: Key | None = None,
    ) -> None:
        self._gate = Gate(limiter, timeout, key)
        self._transport = transport or httpx.AsyncHTTPTransport()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        body = await request.aread() if _is_worth_reading(self._gate, request) else None
        routes = self._gate.routes(request, request.method, request.url, body)
        patience = self._gate.patience(routes, request.headers)
        with await admit_async(routes, patience, _never_sent) as sending:
            response, body = await self._transport.handle_async_request(request), b""
            headers = dict(response.headers.items())  # Its own look-ups are slow.
            if sending.wants_body(response.status_code, headers):
                stream = cast(httpx.AsyncByteStream, response.stream)
                try:
                    body = _keep(response, headers, b"".join([chunk async for chunk in stream]))
                finally:
                    await stream.aclose()
            sending.settle(response.status_code, response.headers.raw, body)
        return response

    async def aclose(self) -> None:
        await self._transport.aclose()
