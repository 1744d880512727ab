"""ccxt, sync and async: `tickgate.ccxt.attach(exchange, account="main")`."""

import importlib
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from ._http import sending
from ._tickgate import Limiter, Permit, Policy, Route

PRESETS = {"kucoin": "kucoin", "kucoinfutures": "kucoin"}
"""The preset for each of ccxt's exchange ids."""


class _Signed(NamedTuple):
    """The last request that was signed in this thread or task, and how to sign it again."""

    url: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


_signed: ContextVar[_Signed | None] = ContextVar("tickgate_signed", default=None)
_permit: ContextVar[Permit | None] = ContextVar("tickgate_permit", default=None)


def attach(
    exchange: Any,
    *,
    account: str | int | None = None,
    tier: str | int | None = None,
    limiter: Limiter | None = None,
) -> Limiter:
    """Replace the exchange's REST throttle with tickgate, and return the limiter.

    That is `limiter`, or else a shared one on the exchange's preset for `account` at `tier`. A
    request that has to wait is signed after the wait, so it is never sent stale.
    """
    if isinstance(getattr(exchange.sign, "__self__", None), _Hooks):
        raise ValueError("tickgate is already attached to this exchange object")
    if limiter is None:
        if exchange.id not in PRESETS:
            raise ValueError(
                f"no preset for {exchange.id!r}, only {', '.join(PRESETS)}; pass `limiter`"
            )
        limiter = Limiter(Policy.venue(PRESETS[exchange.id], tier), account)
    elif account is not None or tier is not None:
        raise ValueError("`limiter` already has its account and tier")
    hooks, is_async = _Hooks(exchange, limiter), inspect.iscoroutinefunction(exchange.fetch)
    exchange.sign, exchange.on_rest_response = hooks.sign, hooks.on_rest_response
    exchange.fetch = hooks.fetch_async if is_async else hooks.fetch
    # `enableRateLimit` stays as it is, since WebSocket clients read it too.
    exchange.throttle = _no_throttle_async if is_async else _no_throttle
    return limiter


def _no_throttle(cost: float | None = None) -> None:
    pass


async def _no_throttle_async(cost: float | None = None) -> None:
    pass


def _never_sent(error: BaseException) -> bool:
    """ccxt wraps the errors of requests and aiohttp, which the other integrations know."""
    library = type(error.__cause__).__module__.partition(".")[0]
    if library not in ("requests", "aiohttp"):
        return False
    integration = importlib.import_module(f".{library}", __package__)
    return bool(integration._never_sent(error.__cause__))


class _Hooks:
    """ccxt's own retries skip `throttle`, but each goes through `sign` and `fetch`."""

    def __init__(self, exchange: Any, limiter: Limiter) -> None:
        self.exchange, self.limiter = exchange, limiter
        self.own_sign, self.own_fetch = exchange.sign, exchange.fetch
        self.own_on_rest_response = exchange.on_rest_response
        self.venue_urls = exchange.describe()["urls"].get("api")

    def sign(self, *args: Any, **kwargs: Any) -> Any:
        request = self.own_sign(*args, **kwargs)
        _signed.set(_Signed(request["url"], args, kwargs))
        return request

    def fetch(self, url: str, method: str = "GET", headers: Any = None, body: Any = None) -> Any:
        route, n, signed = self.find(url, method, body)
        at_once = route._try_unqueued(n, None)
        with self.sending(at_once or route.acquire(n)):
            fresh = None if at_once else self.sign_again(signed)
            return self.own_fetch(*fresh or (url, method, headers, body))

    async def fetch_async(
        self, url: str, method: str = "GET", headers: Any = None, body: Any = None
    ) -> Any:
        route, n, signed = self.find(url, method, body)
        at_once = route._try_unqueued(n, None)
        with self.sending(at_once or await route.acquire_async(n)):
            fresh = None if at_once else self.sign_again(signed)
            return await self.own_fetch(*fresh or (url, method, headers, body))

    def on_rest_response(
        self, status: int, reason: str, url: str, method: str, headers: Any, body: Any, *rest: Any
    ) -> Any:
        if permit := _permit.get():
            permit.settle(status, headers, body)
        return self.own_on_rest_response(status, reason, url, method, headers, body, *rest)

    def find(self, url: str, method: str, body: Any) -> tuple[Route, int, _Signed | None]:
        """A request's route and size, and how it was signed."""
        signed = _signed.get()
        signed = signed if signed and signed.url == url else None
        _signed.set(None)
        route = self.limiter.route_for(method, self.at_venue(url, signed))
        return route, route.items(body) if route.counts_items else 1, signed

    def at_venue(self, url: str, signed: _Signed | None) -> str:
        """The URL on the venue's own host, if the user has pointed ccxt at a proxy or a sandbox."""
        api = signed.args[1] if signed and len(signed.args) > 1 else None
        section = api[0] if isinstance(api, list) else api
        used, own = (
            urls.get(section) if isinstance(urls, dict) else urls
            for urls in (self.exchange.urls.get("api"), self.venue_urls)
        )
        if isinstance(used, str) and isinstance(own, str) and url.startswith(used):
            return own + url.removeprefix(used)
        return url

    def sign_again(self, signed: _Signed | None) -> tuple[Any, ...]:
        if signed is None:
            return ()
        request = self.own_sign(*signed.args, **signed.kwargs)
        return request["url"], request["method"], request["headers"], request["body"]

    @contextmanager
    def sending(self, permit: Permit) -> Iterator[None]:
        token = _permit.set(permit)
        try:
            with sending(permit, _never_sent):
                yield
        finally:
            _permit.reset(token)
