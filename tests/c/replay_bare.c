// Replays the conformance trace TRACE through the bare-metal API, up to its first reply. policy.h
// is its policy, from `tickgate export`.

#include "policy.h"
#include "trace.h"

enum { LIMITS = sizeof tickgate_limits / sizeof *tickgate_limits };
enum { ROUTES = sizeof tickgate_routes / sizeof *tickgate_routes - 1 };

// Rings have room to spare, so that refunds never fill them.
static unsigned char storage[LIMITS][TICKGATE_BARE_METER_BYTES + 16 * 4096];
static const tickgate_bare_meter *meters[LIMITS];
static tickgate_bare_route routes[ROUTES];
static tickgate_bare_permit permits[8];

static const tickgate_bare_meter *meter(void) {
    for (size_t i = 0; i < LIMITS; i++) {
        if (is(1, tickgate_limits[i].name)) return meters[i];
    }
    exit(2);
}

static void attempt(tickgate_bare_permit *slot, uint32_t n, uint64_t now) {
    size_t i = 0;
    while (i < ROUTES && !is(3, tickgate_routes[i].name)) i++;
    uint64_t wait = is(4, "never") ? TICKGATE_BARE_NEVER : is(4, "forever") ? TICKGATE_BARE_FOREVER : number(4);
    EXPECT(i < ROUTES && tickgate_bare_wait_time(&routes[i], n, now) == wait);
    EXPECT(tickgate_bare_try_acquire(&routes[i], n, now, wait == 0 ? slot : NULL) == (wait == 0));
}

int main(void) {
    FILE *trace = fopen(TRACE, "r");
    EXPECT(trace && next_call(trace) && is(0, "policy"));
    tickgate_bare_limit unknown_kind = tickgate_limits[0];
    unknown_kind.kind = 0;
    EXPECT(!tickgate_bare_meter_init(&unknown_kind, storage[0], sizeof storage[0]));
    EXPECT(!tickgate_bare_meter_init(&tickgate_limits[0], storage[0], 9));
    EXPECT(!tickgate_bare_route_init(&tickgate_routes[0], meters, LIMITS, &routes[0]));
    EXPECT(!tickgate_bare_try_acquire(&routes[0], 1, 0, NULL));
    for (size_t i = 0; i < LIMITS; i++) {
        EXPECT(tickgate_bare_meter_bytes(&tickgate_limits[i]) <= sizeof storage[i]);
        meters[i] = tickgate_bare_meter_init(&tickgate_limits[i], storage[i], sizeof storage[i]);
    }
    for (size_t i = 0; i < ROUTES; i++) {
        EXPECT(tickgate_bare_route_init(&tickgate_routes[i], meters, LIMITS, &routes[i]));
    }

    uint64_t now = 0;
    while (next_call(trace) && !is(0, "settle")) {
        tickgate_bare_permit *permit = &permits[number(1) % 8];
        uint32_t n = field[2] ? (uint32_t)number(2) : 0;
        if (is(0, "at")) now = number(1);
        else if (is(0, "try")) attempt(permit, n, now);
        else if (is(0, "cancel")) tickgate_bare_permit_cancel(permit, now);
        else if (is(0, "refund")) tickgate_bare_permit_refund(permit, n, now);
        else if (is(0, "release")) tickgate_bare_permit_release(permit, n, now);
        else if (is(0, "charge")) tickgate_bare_meter_charge(meter(), n, now);
        else if (is(0, "pause")) tickgate_bare_meter_pause(meter(), number(2), now);
        else EXPECT(is(0, "left") && tickgate_bare_meter_remaining(meter(), now) == n);
    }
    printf("followed to line %d\n", line_number);
    return 0;
}
