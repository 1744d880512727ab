"""The conformance traces, through Python and through C."""

import math
import subprocess
from pathlib import Path

import pytest

import tickgate

FOLDER = Path(__file__).parents[1] / "traces"
each_trace = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.trace")), ids=lambda it: it.stem)


def wait_of(route, n):
    try:
        wait = route.wait_time(n)
    except tickgate.NeverFitsError:
        return "never"
    return "forever" if wait == math.inf else str(round(wait * 1e9))


@each_trace
def test_python(path):
    (_, source, tier), *calls = [
        it.split("\t") for it in path.read_text().splitlines() if it[0] != "#"
    ]
    tier = None if tier == "-" else tier
    policy = (
        tickgate.Policy.load(FOLDER / source)
        if "." in source
        else tickgate.Policy.venue(source, tier)
    )
    clock, permits = tickgate.ManualClock(), {}
    limiter = tickgate.Limiter(policy, clock=clock)
    for call in calls:
        match call:
            case "at", time:
                clock.set_ns(int(time))
            case "try", slot, n, route, wait:
                assert wait_of(limiter.route(route), int(n)) == wait, call
                if wait != "never" and (permit := limiter.route(route).try_acquire(int(n))):
                    permits[slot] = permit
                    assert wait == "0", call
            case "left", limit, units:
                assert limiter.remaining(limit) == int(units), call
            case "cancel" | "refund" | "release" as method, slot, *n:
                getattr(permits[slot], method)(*map(int, n))
            case "charge", limit, units:
                limiter.charge(limit, int(units))
            case "pause", limit, ns:
                limiter.pause(int(ns) / 1e9, limit)
            case "settle", slot, status, headers, body, reason, retry:
                pairs = [header.split(": ") for header in headers.split("|")]
                outcome = permits[slot].settle(int(status), pairs, body)
                assert (outcome.reason or "-", outcome.retry_after) == (reason, int(retry) / 1e9)
            case _:
                pytest.fail(f"{call} is not a call")


@each_trace
def test_c(path, compile_c):
    output = subprocess.check_output([compile_c("tests/c/replay.c"), path], cwd=FOLDER, text=True)
    assert output == f"followed to line {len(path.read_text().splitlines())}\n"
