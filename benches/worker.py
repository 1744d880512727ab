"""The benchmark's Python worker. `workers.py` describes the lines that it reads and writes.

A piece of work is an expression that is true if it took the path that it names. It is compiled into
the timing loop, so that no call of the benchmark's own is timed with it.
"""

import asyncio
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from typing import Any

import integrations
import peers

import tickgate

Timed = tuple[int, list[float]]

OURS = {
    "allow": "route.allow({n})",
    "try_acquire": "route.try_acquire({n}) is not None",
    "acquire": "route.acquire({n}) is not None",
    "acquire_async": "await route.acquire_async({n}) is not None",
    "refused allow": "not route.allow({n})",
    "refused try_acquire": "route.try_acquire({n}) is None",
    "refused wait_time": "route.wait_time({n}) > 0",
    "aged": "route.aged(count % 64).allow({n})",
    "cancel": "route.try_acquire({n}).cancel() is None",
    "crowded cancel": "route.try_acquire({n}).cancel() is None",
    "release": "route.try_acquire({n}).release() is None",
    "settle": "not route.try_acquire({n}).settle(200, headers, body).refused",
    "settle_message": "not route.try_acquire({n}).settle_message(message).refused",
    "keys": "next(keyed).allow({n})",
    "route": "limiter.route(name, 'key')",
    "route_for": "limiter.route_for(*request)",
    "routes_for": "limiter.routes_for(*request)",
    "load": "tickgate.Policy.from_toml(text)",
    "open": "tickgate.Limiter(limiter.policy, 'bench', shared=shared)",
    "nothing": "name.isascii()",
    "empty coroutine": "await empty() is None",
}
REPLY = {
    "headers": integrations.HEADERS,
    "body": integrations.BODY,
    "message": '{"code":"200000","rateLimit":{"remaining":3999999999,"reset":489}}',
}
LOOP = """
async def timed(calls, {names}):
    misses, start = 0, now()
    for count in [None] * calls if {is_uncounted} else range(calls):
        if not ({work}):
            misses += 1
    return misses, [(now() - start) / calls]
"""
ONE_BY_ONE = """
async def timed(calls, {names}):
    misses, times, swept, zeros = 0, [], bytearray(4 << 20), bytes(1 << 16)
    for count in range(calls):
        for _ in range(999 if {pause} else 0):
            {work}
        swept[::64] = zeros
        sleep({pause})
        now()
        start = now()
        took_its_path = {work}
        times.append(now() - start)
        misses += not took_its_path
    return misses, times
"""


async def empty() -> None:
    pass


def ours(work: str, path: str, name: str, place: str, n: int) -> tuple[str, dict[str, Any]]:
    names = {"tickgate": tickgate, "empty": empty, "name": name, "request": name.split(" ", 2)}
    if work not in ("nothing", "empty coroutine"):
        shared, policy = "/" in place and place, tickgate.Policy.load(path)
        limiter = tickgate.Limiter(policy, "bench", shared=shared)
        names |= {"limiter": limiter, "shared": shared, "text": policy.text, **REPLY}
    if "route." in OURS[work]:
        names["route"] = route = limiter.route(name, "key")
        while work.startswith("refused") and route.allow(n):
            pass
        assert all(route.allow() for _ in range(4000 * work.startswith("crowded")))
    if work == "keys":
        names["keyed"] = cycle([limiter.route(name, key) for key in range(2000)])
    return OURS[work].format(n="" if n == 1 else n), names


def prepare(line: str) -> Callable[[], Timed]:
    timing, calls, work, path, name, place, n = line.split("\t")
    if work in OURS:
        expression, names = ours(work, path, name, place, int(n))

    def one_thread() -> Timed:
        async def run() -> Timed:
            # The others start each round afresh, since some slow down as their history grows.
            if work in OURS:
                code, given = expression, names
            elif work in peers.PEERS:
                code, given = peers.PEERS[work](place)
            else:
                code, given = integrations.prepare(work, path)
            source = (ONE_BY_ONE if timing in ("cold", "pause") else LOOP).format(
                names=", ".join(given),
                work=code,
                is_uncounted="count" not in code,
                pause=0.11 * (timing == "pause"),
            )
            scope: dict[str, Any] = {"now": time.perf_counter_ns, "sleep": time.sleep}
            exec(source, scope)
            timed: Timed = await scope["timed"](int(calls), **given)
            return timed

        return asyncio.run(run())

    def two_threads() -> Timed:
        with ThreadPoolExecutor(2) as pool:
            start, both = time.perf_counter_ns(), [pool.submit(one_thread) for _ in "12"]
            misses = sum(one.result()[0] for one in both)
        return misses, [(time.perf_counter_ns() - start) / int(calls)]

    return two_threads if timing == "threads" else one_thread


if __name__ == "__main__":
    rounds: dict[str, Callable[[], Timed]] = {}
    for job in map(str.rstrip, sys.stdin):
        if not job:
            rounds.clear()
            continue
        if job not in rounds:
            rounds[job] = prepare(job)
        misses, times = rounds[job]()
        print(misses, *times, flush=True)
