"""Jobs, and the processes that time them: one for each language.

A worker reads a job's fields on a line, with tabs between them, and runs one round. It answers with
how many calls left the path that they name, and then nanoseconds: per call, or of each call. It
keeps what it has set up for further rounds, until it reads an empty line.
"""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import cache
from hashlib import sha256
from pathlib import Path

ROOT = Path(__file__).parents[1]
COMMANDS: dict[str, list[str | Path]] = {
    "Rust": [ROOT / "target/release/tickgate-bench"],
    "C": [ROOT / "target/bench-c"],
    "Python": [sys.executable, ROOT / "benches/worker.py"],
}
ROUNDS = 11
ROUND_NS = 10_000_000
# In memory, as live state is by default.
SCRATCH = tempfile.TemporaryDirectory(dir="/dev/shm")


@dataclass(frozen=True, kw_only=True)
class Job:
    timing: str = "loop"  # or "threads", "threads, each", "cold" or "pause"
    calls: int = 0  # none: as many as make a round
    work: str
    policy: str = "-"  # its text
    route: str = "x"
    place: str = "private"  # a directory or a URL; or any of "single owner" and "caller's time"
    n: int = 1
    language: str = "Rust"

    def line(self) -> str:
        path = Path(SCRATCH.name, sha256(self.policy.encode()).hexdigest())
        if not path.exists():
            path.write_text(self.policy, "utf-8")
        return "\t".join(map(str, astuple(replace(self, policy=str(path)))[:-1])) + "\n"


class Worker:
    def __init__(self, language: str) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(COMMANDS[language], stdin=pipe, stdout=pipe, text=True)

    def send(self, line: str) -> None:
        print(line, end="", file=self.process.stdin, flush=True)

    def round(self, job: Job) -> list[float]:
        self.send(job.line())
        assert self.process.stdout
        misses, *times = map(float, self.process.stdout.readline().split() or ["inf"])
        # On a period of nanoseconds, a correction of the clock can refuse a few calls.
        if misses > job.calls / 1000:
            raise SystemExit(
                f"{misses} calls left the path that they name: {job.work} in {job.language}"
            )
        return times


worker = cache(Worker)


def sized(job: Job) -> Job:
    if job.calls:
        return job
    calls, ns = 1, 0.0
    while calls * ns < ROUND_NS / 20:
        calls *= 10
        ns = min(
            statistics.mean(worker(job.language).round(replace(job, calls=calls))) for _ in "12"
        )
        worker(job.language).send("\n")
    return replace(job, calls=int(ROUND_NS / ns) + 1)


def quantile(times: list[float], share: float) -> float:
    return sorted(times)[min(int(len(times) * share), len(times) - 1)]


def medians(jobs: Sequence[Job], share: float | None = None) -> list[float]:
    """The median of each job's rounds. They take turns, so that noise falls on all alike.

    A round's figure is its mean time, or with `share`, that quantile of its calls.
    """

    def figure(job: Job) -> float:
        times = worker(job.language).round(job)
        return statistics.mean(times) if share is None else quantile(times, share)

    jobs = [sized(job) for job in jobs]
    turns = [[figure(job) for job in jobs] for _ in range(ROUNDS)]
    for language in {job.language for job in jobs}:
        worker(language).send("\n")
    return [statistics.median(figures) for figures in zip(*turns, strict=True)]
