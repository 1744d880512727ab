import email.message
import json
import math
import subprocess
import sys
import types
from pathlib import Path

import pytest

import tickgate

PLACE = "POST /api/ua/v2/unified/order/place"
HEADERS = {
    "GW-RateLimit-Limit": "300",
    "gw-ratelimit-remaining": "250",
    "Gw-Ratelimit-Reset": "489",
}
OVERLOAD = {"code": "429000", "msg": "Too many requests. System-level rate limit exceeded."}


def as_message(headers):
    message = email.message.Message()
    for name, value in headers.items():
        message[name] = value
    return message


@pytest.mark.parametrize(
    "form",
    [
        dict,
        as_message,
        types.MappingProxyType,
        lambda headers: list(headers.items()),
        lambda headers: ([name.encode(), value.encode()] for name, value in headers.items()),
        lambda headers: {name: int(value) for name, value in headers.items()},
        lambda headers: {None: None, 5: object(), "\ud800": "\ud800", b"\xff": b"\xff", **headers},
    ],
)
def test_headers_come_from_any_mapping_or_pairs(venue, form):
    limiter = venue("kucoin")
    assert limiter.route(PLACE).try_acquire().settle(200, form(HEADERS)) == (False, None, 0.0)
    assert limiter.remaining("unified") == 250
    assert limiter.route(PLACE).wait_time(300) == 0.49


@pytest.mark.parametrize(
    "form",
    [
        dict,
        json.dumps,
        lambda body: json.dumps(body).encode(),
        lambda body: bytearray(json.dumps(body).encode()),
        lambda body: memoryview(json.dumps(body).encode()),
    ],
)
def test_a_body_is_text_bytes_or_parsed_json(venue, form):
    limiter = venue("kucoin")
    outcome = limiter.route("ws.order").try_acquire().settle_message(form(OVERLOAD))
    assert isinstance(outcome, tickgate.Outcome)
    assert (outcome.refused, outcome.reason, limiter.remaining("unified")) == (
        True,
        "overload",
        300,
    )
    assert 0.125 <= outcome.retry_after <= 0.25


def test_what_is_not_a_reply_raises_and_leaves_the_permit_open(venue):
    limiter = venue("kucoin")
    permit = limiter.route(PLACE).try_acquire()
    with pytest.raises(TypeError, match="a mapping, or pairs"):
        permit.settle(200, "gw-ratelimit-limit: 300")
    with pytest.raises(TypeError, match="not object"):
        permit.settle(200, body=object())
    assert permit.settle(429).refused
    assert limiter.remaining("unified") == 300


def test_a_seed_makes_backoff_repeatable():
    def first_wait(seed):
        policy = tickgate.Policy.from_dict(
            {
                "limits": {"x": {"kind": "cap", "size": 1}},
                "routes": {"x": {"cost": {"x": 1}}},
                "backoff": {"first": 10},
            }
        )
        return tickgate.Limiter(policy, seed=seed).route("x").try_acquire().settle(429).retry_after

    assert 5 <= first_wait(1) == first_wait(1) != first_wait(2) <= 10
    assert first_wait(None) != first_wait(None)


def test_observe(venue):
    limiter = venue("kotova")
    limiter.observe("units", remaining=400, size=500, reset=60)
    limiter.observe("open_unfunded", used=38)
    assert [limiter.remaining(name) for name in ("units", "open_unfunded")] == [400, 2]
    with pytest.raises(ValueError, match="cannot be true"):
        limiter.observe("units", remaining=501)


def test_sub_accounts(venue):
    limiter = venue("kucoin", "sub-account")
    allocation = tickgate.Allocation(tickgate.Policy.venue("kucoin", "vip7"))
    allocation.allocate(123, 600)
    with pytest.raises(ValueError, match="leave 600"):
        allocation.allocate("other", 601)
    allocation.set_tier("vip5")
    allocation.apply(limiter, 123)
    assert (allocation.total, allocation.quota(), limiter.remaining("unified")) == (900, 450, 450)
    allocation.remove(123)
    allocation.set_total(1000)
    assert (allocation.quota(), allocation.quota(123)) == (1000, 10)


def test_a_session_takes_its_figures_from_settings(venue, clock):
    limiter = venue("kucoin")
    session = limiter.session("ws.connect.private", 1, pong_timeout=0.5)
    assert session.poll() == ("fetch_token", 0)
    session.token_received()
    assert session.poll() == ("connect", 0)
    session.welcome(18)
    assert (session.is_open, session.poll()) == (True, ("wait", 18))
    clock.advance(18)
    assert [session.poll(), session.poll()] == [("ping", 0), ("wait", 0.5)]
    with pytest.raises(tickgate.PolicyError, match="pong_timeuot"):
        limiter.session("ws.connect.public", 2, pong_timeuot=1)

    quiet = venue("bulk").session("ws.connect", 1)
    assert quiet.poll() == ("connect", 0)
    quiet.welcome()
    assert quiet.poll() == ("wait", math.inf)


def test_the_websocket_example_survives_a_silent_server():
    example = Path(__file__).parents[2] / "examples/websocket_session.py"
    lines = subprocess.check_output([sys.executable, example], text=True, timeout=60).splitlines()
    times, events = zip(*(line.split(" s  ") for line in lines), strict=True)
    dead = events.index("dead")
    assert events[:3] == ("connect", "welcome", "ping")
    assert events[dead:] == ("dead", "connect", "welcome", "ping", "pong")
    assert float(times[dead + 1]) - float(times[dead]) >= 2.9
