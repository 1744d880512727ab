// What the C++ wrapper adds: ownership, moves and empty objects.

#include <type_traits>

#include "check.h"
#include "tickgate.hpp"

using namespace std::chrono_literals;
using namespace tickgate;

static_assert(!std::is_copy_constructible_v<Permit> && std::is_nothrow_move_constructible_v<Permit>);

int main() {
    auto missing = Policy::venue("nasdaq");
    CHECK(missing.code() == TICKGATE_BAD_POLICY && strstr(last_error(), "kucoin"));
    Route empty = *Limiter::open(*missing)->route("x");
    CHECK(!empty.allow() && !empty.acquire() && empty.check().wait == forever);
    CHECK(!Policy::from_toml("") && !Policy::load("") && rate(1, 1h)->allow());

    ManualClock clock = *ManualClock::at(1h);
    tickgate_options options{};
    options.clock = clock.get();
    Limiter limiter = *Limiter::open(*Policy::venue("bulk"), options);
    Route connect = *limiter.route("ws.connect");
    Route order = *limiter.route_for("POST", "/api/v1/order")->urgent();
    {
        ScopedPermit first(connect.try_acquire(2)), second(std::move(first));
        second.release(1);
        CHECK(!first && second && *limiter.remaining("ws_connections") == 14);
    }
    CHECK(*limiter.remaining("ws_connections") == 15);

    Permit permit = order.try_acquire(64), moved = std::move(permit);
    permit.cancel();
    const Verdict verdict = order.check(64);
    CHECK(verdict.limit == "actions" && verdict.wait == 13'440ms && !order.acquire(64, 13s));
    moved.refund(4);
    moved.cancel();
    const tickgate_header headers[] = {header("Retry-After", "7")};
    CHECK(order.acquire().settle(429, headers)->retry_after == 7s);
    CHECK(limiter.resume() && limiter.set_size("actions", 9) && limiter.charge("actions", 9));
    CHECK(!order.allow(1, *limiter.now()) && limiter.pause(1s) && !limiter.release("actions", 1));

    Route cancel = *Limiter::open(*Policy::venue("kraken"), options)->route("ws.cancel_order", "A");
    CHECK(!cancel.allow(8) && cancel.aged(7s).allow(8));

    Session session = *limiter.session("ws.connect", "a");
    CHECK(session.poll()->wait == 1s && clock.advance(1s));
    CHECK(session.poll()->action == TICKGATE_CONNECT);
    session.welcome();
    CHECK(session.poll()->wait == forever && limiter.close("a"));
}
