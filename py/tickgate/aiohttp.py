"""aiohttp: `aiohttp.ClientSession(middlewares=[tickgate.aiohttp.Middleware(limiter)])`."""

import asyncio
from collections.abc import Callable

import aiohttp
from aiohttp.base_protocol import BaseProtocol

from ._http import Gate, admit_async
from ._tickgate import Limiter


def _never_sent(error: BaseException) -> bool:
    return isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)


async def _peek(response: aiohttp.ClientResponse) -> bytes:
    """Reads the body, and leaves it for the caller to read or stream."""
    body, loop = await response.content.read(), asyncio.get_running_loop()
    response.content = aiohttp.StreamReader(BaseProtocol(loop), len(body) + 1, loop=loop)
    response.content.feed_data(body)
    response.content.feed_eof()
    return body


class Middleware:
    """Waits for each request's turn, sends it, and settles the reply.

    A request that cannot go within `timeout` seconds, or while its signature lasts, raises
    `RateLimitedError` unsent. `key` gives a request's key where limits are keyed. List it after any
    middleware that retries, so that each attempt is charged.
    """

    def __init__(
        self,
        limiter: Limiter,
        *,
        timeout: float | None = None,
        key: Callable[[aiohttp.ClientRequest], str | int | None] | None = None,
    ) -> None:
        self._gate = Gate(limiter, timeout, key)

    async def __call__(
        self, request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        body: object = request.body
        if isinstance(body, aiohttp.Payload):
            is_needed = self._gate.limiter.reads_body(request.method, str(request.url))
            body = await body.as_bytes() if is_needed else None
        routes = self._gate.routes(request, request.method, request.url, body)
        patience = self._gate.patience(routes, request.headers)
        with await admit_async(routes, patience, _never_sent) as sending:
            response = await handler(request)
            try:
                wanted = sending.wants_body(response.status, response.headers)
                sending.settle(
                    response.status, response.headers, await _peek(response) if wanted else b""
                )
            except BaseException:
                response.close()
                raise
        return response
