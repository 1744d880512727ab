// Lists, descriptions and tickets.

#include "check.h"

static void count_wake(void *wakes) { ++*(int *)wakes; }

static void tickets(void) {
    tickgate_limiter *limiter = open_venue("bulk", NULL, false);
    tickgate_route *connect;
    tickgate_ticket *ticket;
    tickgate_permit all, next;
    uint64_t sleep;
    int wakes = 0;
    OK(tickgate_limiter_route(limiter, "ws.connect", NULL, &connect));
    OK(tickgate_route_try_acquire(connect, 15, &all));
    FAILS(tickgate_route_ticket(connect, 1, 0, NULL, NULL, &ticket), TICKGATE_BAD_ARGUMENT, "wake");
    OK(tickgate_route_ticket(connect, 1, TICKGATE_FOREVER, count_wake, &wakes, &ticket));
    CHECK(tickgate_ticket_poll(ticket, &sleep, &next) == TICKGATE_WAITING && sleep > 0);
    OK(tickgate_permit_release(&all, 1));
    CHECK(wakes > 0);
    OK(tickgate_ticket_poll(ticket, &sleep, &next));
    tickgate_ticket_free(ticket);
    tickgate_route_free(connect);
    tickgate_limiter_free(limiter);
}

static double first_cost(const tickgate_route *route, uint32_t n) {
    tickgate_cost cost;
    size_t count;
    OK(tickgate_route_costs(route, n, &cost, 1, &count));
    return cost.units;
}

static void ages_and_fractions(void) {
    tickgate_limiter *limiter = open_venue("kraken", NULL, false);
    tickgate_route *cancel, *batch;
    OK(tickgate_limiter_route(limiter, "ws.cancel_order", "BTC/USD", &cancel));
    OK(tickgate_limiter_route(limiter, "ws.batch_add", "BTC/USD", &batch));
    CHECK(first_cost(tickgate_route_aged(cancel, 4 * SECOND), 1) == 8);
    CHECK(first_cost(tickgate_route_aged(cancel, 36 * SECOND), 1) == 4);
    CHECK(first_cost(batch, 3) == 1.5 && tickgate_route_aged(NULL, 0) == NULL);
    tickgate_route_free(cancel);
    tickgate_route_free(batch);
    tickgate_limiter_free(limiter);
}

int main(void) {
    tickgate_policy *policy;
    tickgate_policy_info info;
    tickgate_name names[2];
    size_t count;
    OK(tickgate_venues(names, 1, &count));
    CHECK(count >= 3 && names[0].length > 0);
    OK(tickgate_policy_venue("kotova", "0500", &policy));
    OK(tickgate_policy_describe(policy, &info));
    CHECK(IS(info.name, "kotova") && IS(info.tier, "500") && info.text.length > 1000);
    OK(tickgate_policy_tiers(policy, NULL, 0, &count));
    CHECK(count == 5);
    OK(tickgate_policy_limits(policy, names, 2, &count));
    CHECK(IS(names[1], "fanout"));
    OK(tickgate_policy_routes(policy, names, 2, &count));
    CHECK(IS(names[1], "order.replay"));
    tickgate_policy_free(policy);

    static const char body[] = "{\"actions\": [1, 2, 3]}";
    tickgate_limiter *limiter = open_venue("bulk", NULL, true);
    tickgate_route *order;
    tickgate_route_info route;
    tickgate_cost costs[2];
    bool is_wanted;
    const tickgate_request request = {"POST", "/api/v1/order", body, sizeof body - 1, NULL, NULL};
    OK(tickgate_limiter_routes_for(limiter, &request, &order, 1, &count));
    CHECK(count == 1);
    OK(tickgate_route_describe(order, &route));
    CHECK(!route.is_urgent && route.longest_signed_wait == 4 * SECOND);
    OK(tickgate_route_costs(order, 1, costs, 2, &count));
    CHECK(count == 2 && IS(costs[0].limit, "actions") && costs[0].units == 3);
    OK(tickgate_route_wants_body(order, 200, NULL, "application/json", &is_wanted));
    CHECK(!is_wanted);
    tickgate_route_free(order);
    tickgate_limiter_free(limiter);
    tickets();
    ages_and_fractions();
    return 0;
}
