"""tickgate beside its peers."""

from dataclasses import dataclass, replace
from functools import partial

import loopback
from policies import boundless, brisk, limit, policy
from report import Findings, Table
from workers import SCRATCH, Job, medians

BUCKET = limit("bucket")
ONE, THREE = policy(BUCKET), policy(BUCKET, BUCKET, BUCKET)
ALLOW = Job(work="allow", policy=ONE)
OWNED, TIMED = "single owner", "caller's time"
c, python = partial(Job, language="C"), partial(Job, language="Python")
GOVERNOR, GOVERNORS = Job(work="governor"), Job(work="three governors")
GOVERNOR_TIMED, FLOODGATE = Job(work=f"governor, {TIMED}"), python(work="floodgate-rs")
# It keeps a list of its hits, which a short round keeps short.
LIMITS = python(work="limits, moving window", calls=300)
KUCOIN = python(work="try_acquire", policy=boundless("kucoin"), route="ws.order")
KOTOVA = python(work="try_acquire", policy=boundless("kotova"), route="POST /x/v1/orders")


@dataclass
class Target:
    work: str
    must: float
    aim: float
    ours: Job
    peer: Job
    floor: str | None = None
    share: float | None = None


def window(work: str, text: str, must: float) -> Target:
    ours = Job(work="allow", policy=policy(text))
    return Target(f"Rust: {work}", must, 1, ours, GOVERNOR, "clock, wide swap")


def threads(job: Job, timing: str = "threads") -> Job:
    return replace(job, timing=timing, calls=250_000)


TARGETS = [
    Target(
        f"Rust: {OWNED}, {TIMED}, no route", 3, 5, Job(work="no route", policy=ONE), GOVERNOR_TIMED
    ),
    Target(
        f"Rust: {OWNED}, {TIMED}",
        1.7,
        3,
        Job(work="allow_at", policy=ONE, place=f"{OWNED}, {TIMED}"),
        GOVERNOR_TIMED,
    ),
    Target("Rust: bucket", 0.85, 1, ALLOW, GOVERNOR, "clock, swap"),
    window("fractional bucket", limit("fractional bucket"), 0.85),
    window("clock window", limit("clock window", more=', guard = "1ms"'), 0.85),
    window("sliding window of 4,000", brisk("sliding window", 4000), 0.65),
    window("sliding window of a billion", limit("sliding window"), 0.65),
    window("anchored window of 4,000", brisk("anchored window", 4000), 0.65),
    Target(
        "Rust: three buckets", 1.2, 2, replace(ALLOW, policy=THREE), GOVERNORS, "clock, three swaps"
    ),
    Target(
        f"Rust: three buckets, {OWNED}",
        1.8,
        2.9,
        replace(ALLOW, policy=THREE, place=OWNED),
        GOVERNORS,
        "clock",
    ),
    Target("Rust: two threads", 0.9, 2, threads(ALLOW), threads(GOVERNOR)),
    Target(
        "Rust: two threads, p99.9",
        1 / 1.2,
        1 / 1.2,
        threads(ALLOW, "threads, each"),
        threads(GOVERNOR, "threads, each"),
        share=0.999,
    ),
    Target("C: bucket", 3, 4, c(work="allow", policy=ONE), c(work="folly"), "clock, swap"),
    Target(
        f"C: bucket, {TIMED}",
        1.3,
        2,
        c(work="allow_at", policy=ONE, place=TIMED),
        c(work=f"folly, {TIMED}"),
        "swap",
    ),
    Target("Python: bucket, `allow`", 1.8, 2.5, python(work="allow", policy=ONE), FLOODGATE),
    Target(
        "Python: bucket, `try_acquire`", 1.1, 2, python(work="try_acquire", policy=ONE), FLOODGATE
    ),
    Target("Python: KuCoin order, one limit", 40, 70, KUCOIN, LIMITS),
    Target("Python: Kotova order, three limits", 30, 50, KOTOVA, LIMITS),
    Target(
        "Python: `await acquire_async`",
        4,
        8,
        python(work="acquire_async", policy=ONE),
        python(work="aiolimiter"),
        "empty coroutine",
    ),
]


def judged(findings: Findings, work: str, ratio: float, must: float, aim: float) -> list[object]:
    """Ratios are compared as they are printed."""
    verdict = "aim met" if round(ratio, 2) >= aim else "ok" if ratio >= must else "MISSED"
    if verdict == "MISSED":
        findings.faults.append(f"{work} is below its must")
    return [f"{ratio:.2f}", f"{must:.3g}", f"{aim:.3g}", verdict]


def targets(findings: Findings) -> Table:
    """Targets

    The ratio is the peer's time over ours. Below *must*, the benchmark fails. The *floor* is a bare
    loop with only what no limiter can leave out: a reading of the clock, a compare-and-swap for
    each limit, or an empty coroutine. *At best* is the ratio that it would give.

    Where the work is not like for like: governor has no windows, so those rows are beside its
    bucket, and three governors are not all-or-nothing. floodgate-rs counts in a window that jumps,
    which is less work than a bucket. `limits` is asked about one limit even where tickgate has
    three. The presets have their sizes raised, so their logs merge marks.
    """
    yield ["Work", "ns", "Peer", "ns", "Ratio", "Must", "Aim", "", "Floor, ns", "At best"]
    for it in TARGETS:
        language = "Python" if it.floor == "empty coroutine" else "Rust"
        floors = [Job(work=it.floor, language=language)] if it.floor else []
        ours, peer, *floor = medians([it.ours, it.peer, *floors], it.share)
        verdict = judged(findings, it.work, peer / ours, it.must, it.aim)
        best = [floor[0], f"{peer / floor[0]:.2f}"] if floor else [None, None]
        yield [it.work, ours, it.peer.work.removesuffix(f", {TIMED}"), peer, *verdict, *best]


def peers(findings: Findings) -> Table:
    """Peers

    One admission on one limit, thread-safe where the library offers that. Only `limits`' moving
    window and pyrate-limiter count a sliding window; the rest are buckets or fixed windows.
    token-bucket, floodgate-rs and aiolimiter rely on the GIL or the event loop, and aiolimiter is
    awaited.
    """
    yield ["From", "Library", "ns"]
    others = {
        "Rust": [GOVERNOR, Job(work="ratelimit")],
        "C": [c(work="folly")],
        "Python": [
            *(python(work=it) for it in ("floodgate-rs", "token-bucket", "aiolimiter")),
            *(python(work=it, calls=300) for it in ("pyrate-limiter", "limits, fixed window")),
            LIMITS,
        ],
    }
    own = {"tickgate, bucket": ONE, "tickgate, sliding window": policy(limit("sliding window"))}
    for language, jobs in others.items():
        ours = [Job(work="allow", policy=text, language=language) for text in own.values()]
        names = [*own, *(job.work for job in jobs)]
        findings.speeds[language] = dict(zip(names, medians(ours + jobs), strict=True))
        yield from ([language, *row] for row in findings.speeds[language].items())


def sharing(findings: Findings) -> Table:
    """Sharing

    `allow` on a budget that is mapped from a file in memory, or leased from a server on loopback.
    The ratio is a private limiter's time over that. `limits` makes a round trip to the same server.
    """
    yield ["Work", "ns", "Private, ns", "Ratio", "Must", "Aim", ""]
    sliding = policy(limit("sliding window"))
    with loopback.running() as port:
        url = f"redis://127.0.0.1:{port}"
        rows = {
            ("Rust", "mapped bucket"): (ONE, SCRATCH.name),
            ("Rust", "mapped sliding window"): (sliding, SCRATCH.name),
            ("Rust", "leased bucket"): (ONE, url),
            **{(it, "leased sliding window"): (sliding, url) for it in ("Rust", "C", "Python")},
        }
        for position, ((language, work), (text, place)) in enumerate(rows.items()):
            text = text.replace('"bench"', f'"bench{position}"')
            job = Job(work="allow", policy=text, language=language, calls=500_000)
            ours, private = medians([replace(job, place=place), job])
            verdict = judged(findings, work, private / ours, 0.5 if place == url else 0.9, 1)
            yield [f"{language}: {work}", ours, private, *verdict]
        for work in ("limits, moving window", "limits, fixed window"):
            [theirs] = medians([python(work=work, place=url, calls=300)])
            yield [f"Python: {work}, on the server", theirs, *[None] * 5]
