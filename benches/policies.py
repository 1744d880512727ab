"""The policies that the benchmark times."""

import re

import tickgate

KINDS = {
    "bucket": 'kind = "token-bucket", refill = {size}, period = "{period}"',
    "fractional bucket": 'kind = "token-bucket", refill = {odd}, period = "{period}"',
    "clock window": 'kind = "clock-window", period = "{period}"',
    "sliding window": 'kind = "sliding-window", period = "{period}"',
    "anchored window": 'kind = "anchored-window", period = "{period}"',
    "cap": 'kind = "cap"',
}
WINDOWS = ["clock window", "sliding window", "anchored window"]


def limit(kind: str, size: int = 10**9, period: str = "1s", more: str = "") -> str:
    return (
        f"{{ size = {size}, {KINDS[kind].format(size=size, odd=size + 1, period=period)}{more} }}"
    )


def brisk(kind: str, size: int, weight: int = 1, more: str = "") -> str:
    """A limit whose period is so short that a tight loop never fills it."""
    period = 4 * size // weight + 1
    period += -period % size * (kind == "bucket" and weight == 1)
    guard = f', guard = "{period // 20}ns"' * (kind != "cap")
    return limit(kind, size, f"{period}ns", guard + more)


def policy(*limits: str, route: str = "") -> str:
    """Route `x` charges all of `limits`."""
    costs = ", ".join(f"limit{i} = 1" for i in range(len(limits)))
    lines = [f"limits.limit{i} = {text}" for i, text in enumerate(limits)]
    return "\n".join(['name = "bench"', *lines, f"routes.x = {{ cost = {{ {costs} }}{route} }}"])


def boundless(venue: str) -> str:
    """A preset whose default tier is too large to refuse anything."""
    preset = tickgate.Policy.venue(venue)
    sizes = ", ".join(f"{name} = 4_000_000_000" for name in preset.limits[:1])
    tier = re.compile(rf"^{preset.tier} = .*?(,| }})", re.MULTILINE)
    return tier.sub(rf"{preset.tier} = {{ {sizes}\1", preset.text, count=1)
