// Bulk's preset on a Cortex-M, with no heap: a minute of batches, as fast as the limits allow.
//
// policy.h comes from `tickgate export bulk`.

#include <stdio.h>
#include <string.h>

#include "policy.h"

static unsigned char storage[2][TICKGATE_BARE_METER_BYTES];  // Buckets need no ring.
static tickgate_bare_route order;

int main(void) {
    const tickgate_bare_spec *spec = tickgate_routes;
    while (strcmp(spec->name, "POST /api/v1/order") != 0) spec++;
    const tickgate_bare_meter *meters[2];
    for (size_t i = 0; i < 2; i++) {
        meters[i] = tickgate_bare_meter_init(spec->costs[i].limit, storage[i], sizeof storage[i]);
    }
    if (!tickgate_bare_route_init(spec, meters, 2, &order)) return 1;

    int actions = 0;
    // Real firmware reads a timer here, and sleeps for the wait.
    for (uint64_t now = 0; now <= 60000000000; now += tickgate_bare_wait_time(&order, 10, now)) {
        if (tickgate_bare_try_acquire(&order, 10, now, NULL)) actions += 10;
    }
    printf("%d actions in a minute\n", actions);
    return 0;
}
