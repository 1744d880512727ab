// Every function of the C API, in both forms, and with bad arguments.

#include "check.h"

static void admission(bool single_owner) {
    tickgate_clock *clock;
    OK(tickgate_clock_new(100 * SECOND, &clock));
    tickgate_limiter *limiter = open_venue("bulk", clock, single_owner);
    tickgate_route *order, *urgent;
    tickgate_permit permit;
    tickgate_verdict verdict;
    uint64_t now;
    OK(tickgate_limiter_route_for(limiter, "POST", "https://bulk.test/api/v1/order", NULL, &order));

    OK(tickgate_route_try_acquire(order, 60, &permit));
    CHECK(left(limiter, "actions", NULL) == 4 && left(limiter, "requests", NULL) == 149);
    CHECK(tickgate_route_check(order, 9, &verdict) == TICKGATE_LATER);
    CHECK(IS(verdict.limit, "actions") && verdict.wait == SECOND);
    CHECK(tickgate_route_check(order, 65, &verdict) == TICKGATE_NEVER_FITS);
    CHECK(verdict.wait == TICKGATE_FOREVER && !tickgate_route_allow(order, 65));
    OK(tickgate_permit_refund(&permit, 10, NULL));
    OK(tickgate_permit_refund(&permit, 1, "requests"));
    CHECK(left(limiter, "actions", NULL) == 14 && left(limiter, "requests", NULL) == 150);
    OK(tickgate_permit_cancel(&permit));
    CHECK(tickgate_route_allow(order, 64));
    OK(tickgate_permit_cancel(&permit));
    CHECK(tickgate_route_try_acquire(order, 1, &permit) == TICKGATE_LATER);
    OK(tickgate_permit_cancel(&permit));
    CHECK(left(limiter, "actions", NULL) == 0);

    OK(tickgate_limiter_now(limiter, &now));
    CHECK(tickgate_route_check_at(order, 5, now + SECOND - 1, NULL) == TICKGATE_LATER);
    CHECK(tickgate_route_allow_at(order, 5, now + SECOND));
    OK(tickgate_route_try_acquire_at(order, 5, now + 2 * SECOND, &permit));
    OK(tickgate_clock_set(clock, 200 * SECOND));

    OK(tickgate_limiter_set_size(limiter, "actions", 10));
    OK(tickgate_limiter_set_reserve(limiter, "actions", 4));
    OK(tickgate_limiter_charge(limiter, "actions", 6, NULL));
    OK(tickgate_route_urgent(order, true, &urgent));
    OK(tickgate_limiter_pause(limiter, TICKGATE_FOREVER, NULL));
    CHECK(!tickgate_route_allow(urgent, 4));
    OK(tickgate_limiter_resume(limiter, NULL));
    CHECK(!tickgate_route_allow(order, 1) && tickgate_route_allow(urgent, 4));

    tickgate_usage rows[2];
    size_t count;
    OK(tickgate_limiter_snapshot(limiter, rows, 2, &count));
    CHECK(count == 7 && IS(rows[1].limit, "actions") && IS(rows[1].kind, "token-bucket"));
    CHECK(rows[1].size == 10 && rows[1].used == 10 && rows[1].reset == 2 * SECOND);

    CHECK(tickgate_route_acquire(urgent, 5, SECOND - 1, &permit) == TICKGATE_LATER);
    OK(tickgate_route_acquire(urgent, 5, TICKGATE_FOREVER, &permit));
    OK(tickgate_permit_finish(&permit));
    OK(tickgate_limiter_checkpoint(limiter));
    OK(tickgate_limiter_now(limiter, &now));
    CHECK(now == 201 * SECOND);

    OK(tickgate_clock_advance(clock, 2 * SECOND));
    tickgate_clock_free(clock);
    tickgate_limiter_free(limiter);
    CHECK(tickgate_route_allow(urgent, 10));
    tickgate_route_free(urgent);
    tickgate_route_free(order);
}

static void connections(bool single_owner) {
    tickgate_limiter *limiter = open_venue("kucoin", NULL, single_owner);
    tickgate_route *subscribe;
    tickgate_permit permit;
    FAILS(tickgate_limiter_route(limiter, "ws.subscribe", NULL, &subscribe), TICKGATE_BAD_ARGUMENT,
          "pass a key");
    OK(tickgate_limiter_route(limiter, "ws.subscribe", "a", &subscribe));
    OK(tickgate_route_try_acquire(subscribe, 50, &permit));
    OK(tickgate_permit_release(&permit, 5));
    OK(tickgate_limiter_release(limiter, "ws_topics", 5, "a"));
    CHECK(left(limiter, "ws_topics", "a") == 160 && left(limiter, "ws_topics", "b") == 200);
    OK(tickgate_limiter_close(limiter, "a"));
    CHECK(left(limiter, "ws_topics", "a") == 200);
    tickgate_route_free(subscribe);
    tickgate_limiter_free(limiter);
}

static void venue_time(void) {
    tickgate_clock *clock;
    OK(tickgate_clock_new(60 * SECOND, &clock));
    tickgate_limiter *limiter = open_venue("kotova", clock, false);
    tickgate_usage units;
    size_t count;
    uint64_t now;
    OK(tickgate_limiter_set_clock_offset(limiter, 20 * SECOND));
    OK(tickgate_limiter_charge(limiter, "units", 1, NULL));
    OK(tickgate_limiter_snapshot(limiter, &units, 1, &count));
    OK(tickgate_limiter_time_from_utc(limiter, 7, &now));
    CHECK(units.reset == 40 * SECOND && now == 7);
    tickgate_limiter_free(limiter);
    tickgate_clock_free(clock);
}

static void errors(void) {
    tickgate_policy *policy = NULL;
    tickgate_route *route = NULL;
    tickgate_permit permit;
    size_t count;
    FAILS(tickgate_policy_venue("nasdaq", NULL, &policy), TICKGATE_BAD_POLICY, "kucoin");
    FAILS(tickgate_policy_venue("kucoin", "vip99", &policy), TICKGATE_BAD_POLICY, "vip12");
    FAILS(tickgate_policy_venue("\xff", NULL, &policy), TICKGATE_BAD_ARGUMENT, "UTF-8");
    FAILS(tickgate_policy_venue("bulk", NULL, NULL), TICKGATE_BAD_ARGUMENT, "`out` is null");
    FAILS(tickgate_policy_from_toml("\nx = 1", NULL, &policy), TICKGATE_BAD_POLICY, "line 2");
    FAILS(tickgate_policy_load("none.toml", NULL, &policy), TICKGATE_SYSTEM_ERROR, "none.toml");
    FAILS(tickgate_rate(0, SECOND, &route), TICKGATE_BAD_POLICY, "above zero");
    CHECK(!policy && !route);

    tickgate_limiter *limiter = open_venue("bulk", NULL, false);
    FAILS(tickgate_limiter_route(limiter, "x", NULL, &route), TICKGATE_UNKNOWN_ROUTE, "\"x\"");
    FAILS(tickgate_limiter_set_size(limiter, "x", 1), TICKGATE_UNKNOWN_LIMIT, "requests");
    FAILS(tickgate_limiter_snapshot(limiter, NULL, 1, &count), TICKGATE_BAD_ARGUMENT, "rows");
    FAILS(tickgate_route_try_acquire(NULL, 1, &permit), TICKGATE_BAD_ARGUMENT, "route");
    CHECK(!tickgate_route_allow(NULL, 1) && !tickgate_route_allow_at(NULL, 1, 0));
    tickgate_limiter_free(limiter);
    tickgate_limiter_free(NULL);

    OK(tickgate_rate(1, 60 * SECOND, &route));
    FAILS(tickgate_route_try_acquire(route, 1, NULL), TICKGATE_BAD_ARGUMENT, "out");
    CHECK(tickgate_route_allow(route, 1) && !tickgate_route_allow(route, 1));
    tickgate_route_free(route);
}

int main(void) {
    for (int single_owner = 0; single_owner < 2; single_owner++) {
        admission(single_owner);
        connections(single_owner);
    }
    venue_time();
    errors();
    return 0;
}
