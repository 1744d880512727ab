"""Times tickgate from Python."""

import statistics
import timeit
from pathlib import Path

import tickgate

CALLS, ROUNDS = 200_000, 11
POLICY = tickgate.Policy.load(Path(__file__).with_name("policy.toml"))
NAMES = {
    **{name: tickgate.Limiter(POLICY).route(name) for name in POLICY.routes},
    "headers": {
        "content-type": "application/json",
        "content-length": "17",
        "gw-ratelimit-limit": "4000000000",
        "gw-ratelimit-remaining": "3999999999",
        "gw-ratelimit-reset": "489",
    },
    "body": b'{"code":"200000"}',
    "message": '{"code":"200000","rateLimit":{"remaining":3999999999,"reset":489}}',
}


def one_round(call: str) -> float:
    """Nanoseconds per call. Each has to be true, which shows that it takes the path it names."""
    return timeit.timeit(f"assert {call}", globals=NAMES, number=CALLS) * 1e9 / CALLS


def main() -> None:
    print(f"\n{'Python':52} {'ns':>8}")
    for work, call in {
        "bucket, allow": "bucket.allow()",
        "bucket, try_acquire": "bucket.try_acquire()",
        "anchored window, try_acquire": "anchored.try_acquire()",
        "try_acquire and settle, with a report in headers": (
            "not reported.try_acquire().settle(200, headers, body).refused"
        ),
        "try_acquire and settle_message, with a report": (
            "not reported.try_acquire().settle_message(message).refused"
        ),
    }.items():
        print(f"{work:52} {statistics.median(one_round(call) for _ in range(ROUNDS)):8.2f}")


if __name__ == "__main__":
    main()
