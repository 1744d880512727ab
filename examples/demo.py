"""A greedy bot against three simulated venues, with and without tickgate.

Time is simulated too, so hours of trading take a moment.
"""

import heapq
import random
from collections.abc import Callable
from dataclasses import dataclass

import tickgate
from venues import Bulk, Kotova, KuCoin, Venue

START = 1_800_000_010.0
DELAY = (0.005, 0.045)  # seconds from the bot to the venue


@dataclass(frozen=True)
class Bot:
    preset: str
    venue: Callable[[], Venue]
    requests: list[tuple[str, int]]  # route and items, drawn at random
    gap: float  # the least time between two requests
    seconds: float


ORDER = "POST /api/ua/v2/unified/order/"
BOTS = [
    Bot("kucoin", KuCoin, [(ORDER + "place", 1)] * 9 + [(ORDER + "cancel-batch", 1)], 0.001, 120),
    Bot("kotova", Kotova, [("GET /x/v1/orders", 1), ("GET /x/v1/me", 1)], 0.05, 3580),
    Bot("bulk", Bulk, [("POST /api/v1/order", n) for n in (1, 2, 5, 20)], 0.05, 1800),
]


@dataclass
class Score:
    sent: int = 0
    refused: int = 0
    share_of_budget: float = 0.0


def run(bot: Bot, *, limited: bool, seed: int = 1) -> Score:
    clock = tickgate.ManualClock(int(START * 1e9))
    limiter = tickgate.Limiter(tickgate.Policy.venue(bot.preset), clock=clock)
    routes = {name: limiter.route(name) for name, _ in bot.requests}
    venue, dice, score = bot.venue(), random.Random(seed), Score()
    end = START + bot.seconds
    in_flight: list[tuple[float, str, int]] = []

    def deliver(until: float) -> None:
        while in_flight and in_flight[0][0] <= until:
            arrival, name, n = heapq.heappop(in_flight)
            reply = venue.answer(name, n, arrival)
            score.sent += 1
            score.refused += reply.status == 429
            score.share_of_budget += reply.spent / venue.budget(START, end)

    while clock.now_ns() < end * 1e9:
        name, n = dice.choice(bot.requests)
        while limited and not routes[name].allow(n):
            clock.advance(routes[name].wait_time(n))
        now = clock.now_ns() / 1e9
        deliver(min(now, end))
        heapq.heappush(in_flight, (now + dice.uniform(*DELAY), name, n))
        clock.advance(bot.gap)
    deliver(end)
    return score


def main() -> None:
    print(f"{'venue':8}{'bot':18}{'sent':>9}{'refused':>9}{'budget used':>13}")
    for bot in BOTS:
        for limited in (False, True):
            score = run(bot, limited=limited)
            label = "with tickgate" if limited else "without tickgate"
            counts = f"{score.sent:9,}{score.refused:9,}{score.share_of_budget:13.1%}"
            print(f"{bot.preset:8}{label:18}{counts}")


if __name__ == "__main__":
    main()
