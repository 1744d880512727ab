// An order gateway's loop: cancels go first, orders wait for budget, and every reply is settled.
//
// Time and the venue are simulated, so that it ends at once.

#include <cstdio>
#include <deque>
#include <string>

#include "tickgate.hpp"

using namespace std::chrono_literals;

namespace {

// KuCoin's unified pool: 300 units in a second that starts with its first request.
class Venue {
  public:
    // Answers as the order socket does.
    std::string answer(std::uint64_t now) {
        if (now >= closes_) closes_ = now + 1'000'000'000, left_ = 300;
        const std::string code = left_ > 0 ? "200000" : "429000";
        if (left_ > 0) left_--;
        return R"({"code":")" + code + R"(","rateLimit":{"limit":300,"remaining":)" +
               std::to_string(left_) + R"(,"reset":)" + std::to_string((closes_ - now) / 1'000'000) +
               "}}";
    }

  private:
    std::uint64_t closes_ = 0;
    int left_ = 0;
};

int fail() {
    std::fprintf(stderr, "tickgate: %s\n", tickgate::last_error());
    return 1;
}

}  // namespace

int main() {
    auto policy = tickgate::Policy::venue("kucoin");
    auto clock = tickgate::ManualClock::at(1h);
    if (!policy || !clock) return fail();
    tickgate_options options{};
    options.clock = clock->get();  // A real gateway sets `account` here instead.
    auto limiter = tickgate::Limiter::open(*policy, options);
    if (!limiter || !limiter->set_reserve("unified", 20)) return fail();
    auto order = limiter->route("ws.order"), cancel = limiter->route("ws.cancel");
    auto connect = limiter->route("ws.connect.private");
    if (!order || !cancel || !connect) return fail();

    const tickgate::ScopedPermit connection(connect->acquire(1, 5s));
    if (!connection) return 1;

    Venue venue;
    std::deque<std::pair<tickgate::Permit, std::string>> in_flight;
    int orders = 0, cancels = 0, late_cancels = 0, refused = 0;
    for (int tick = 0; tick < 10'000; tick++) {
        for (; !in_flight.empty(); in_flight.pop_front()) {
            auto &[permit, reply] = in_flight.front();
            refused += permit.settle_message(reply)->refused;
        }
        const tickgate::Timestamp now = *limiter->now();  // One clock read serves the whole tick.
        const auto send = [&](const tickgate::Route &route) {
            tickgate::Permit permit = route.try_acquire(1, now);
            if (!permit) return false;
            in_flight.emplace_back(std::move(permit), venue.answer(now.ns));
            return true;
        };
        if (tick % 50 == 25) (send(*cancel) ? cancels : late_cancels)++;
        while (send(*order)) orders++;
        if (!clock->advance(1ms)) return fail();
    }
    std::printf("%d orders, %d cancels, %d cancels held back, %d refused\n", orders, cancels,
                late_cancels, refused);
    return 0;
}
