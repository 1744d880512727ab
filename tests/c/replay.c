// Replays a conformance trace through the C API. Run it in the traces' folder.

#include "tickgate.h"
#include "trace.h"

static tickgate_clock *manual;
static tickgate_limiter *limiter;
static tickgate_permit permits[8];
static tickgate_route *routes[8];  // That of each permit.

#define MUST(call) EXPECT((call) == TICKGATE_OK)

static void attempt(size_t slot, uint32_t n) {
    tickgate_route *route;
    tickgate_verdict verdict;
    tickgate_permit permit;
    MUST(tickgate_limiter_route(limiter, field[3], "key", &route));
    tickgate_status expected = is(4, "0") ? TICKGATE_OK : is(4, "never") ? TICKGATE_NEVER_FITS : TICKGATE_LATER;
    EXPECT(tickgate_route_check(route, n, &verdict) == expected);
    EXPECT(verdict.wait == (is(4, "never") || is(4, "forever") ? TICKGATE_FOREVER : number(4)));
    EXPECT(tickgate_route_try_acquire(route, n, &permit) == expected);
    tickgate_route_free(expected == TICKGATE_OK ? routes[slot] : route);
    if (expected == TICKGATE_OK) {
        permits[slot] = permit;
        routes[slot] = route;
    }
}

static void settle(tickgate_permit *permit) {
    tickgate_header headers[8];
    tickgate_outcome outcome;
    size_t count = 0;
    for (char *line = strtok(field[3], "|"); line; line = strtok(NULL, "|")) {
        size_t name = strcspn(line, ":");
        headers[count++] = (tickgate_header){line, name, line + name + 1, strlen(line + name + 1)};
    }
    MUST(tickgate_permit_settle(permit, (uint16_t)number(2), headers, count, field[4],
                                strlen(field[4]), &outcome));
    EXPECT(outcome.refused == !is(5, "-") && outcome.retry_after == number(6));
    EXPECT(strncmp(outcome.reason.start, field[5], outcome.reason.length) == 0);
}

int main(int argc, char **argv) {
    FILE *trace = argc == 2 ? fopen(argv[1], "r") : NULL;
    tickgate_policy *policy;
    EXPECT(trace && next_call(trace) && is(0, "policy"));
    MUST((strchr(field[1], '.') ? tickgate_policy_load : tickgate_policy_venue)(
        field[1], is(2, "-") ? NULL : field[2], &policy));
    MUST(tickgate_clock_new(0, &manual));
    MUST(tickgate_limiter_new(policy, &(tickgate_options){.clock = manual}, &limiter));
    tickgate_policy_free(policy);

    while (next_call(trace)) {
        tickgate_permit *permit = &permits[number(1) % 8];
        uint32_t n = field[2] ? (uint32_t)number(2) : 0, left;
        if (is(0, "at")) MUST(tickgate_clock_set(manual, number(1)));
        else if (is(0, "try")) attempt(number(1) % 8, n);
        else if (is(0, "cancel")) MUST(tickgate_permit_cancel(permit));
        else if (is(0, "refund")) MUST(tickgate_permit_refund(permit, n, NULL));
        else if (is(0, "release")) MUST(tickgate_permit_release(permit, n));
        else if (is(0, "charge")) MUST(tickgate_limiter_charge(limiter, field[1], n, NULL));
        else if (is(0, "pause")) MUST(tickgate_limiter_pause(limiter, number(2), field[1]));
        else if (is(0, "settle")) settle(permit);
        else {
            MUST(tickgate_limiter_remaining(limiter, field[1], NULL, &left));
            EXPECT(is(0, "left") && left == n);
        }
    }
    printf("followed to line %d\n", line_number);
    return fclose(trace);
}
