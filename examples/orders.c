// Sends Bulk batches as fast as its limits allow.

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tickgate.h"

static void must(tickgate_status status) {
    if (status != TICKGATE_OK) {
        fprintf(stderr, "tickgate: %s\n", tickgate_last_error());
        exit(1);
    }
}

int main(void) {
    tickgate_policy *policy;
    tickgate_limiter *limiter;
    tickgate_route *order;
    must(tickgate_policy_venue("bulk", NULL, &policy));
    // This sends nothing, so it stays out of the budget that the machine's real bots share.
    must(tickgate_limiter_new(policy, &(tickgate_options){.is_private = true}, &limiter));
    must(tickgate_limiter_route(limiter, "POST /api/v1/order", NULL, &order));

    const uint32_t actions = 20;
    tickgate_permit permit;
    while (tickgate_route_try_acquire(order, actions, &permit) == TICKGATE_OK) {
        // If the request cannot be sent after all: tickgate_permit_cancel(&permit).
        printf("sent %" PRIu32 " actions\n", actions);
    }

    tickgate_verdict verdict;
    if (tickgate_route_check(order, actions, &verdict) == TICKGATE_LATER) {
        printf("%.*s has room again in %.0f s\n", (int)verdict.limit.length, verdict.limit.start,
               (double)verdict.wait / 1e9);
    }

    tickgate_route_free(order);
    tickgate_limiter_free(limiter);
    tickgate_policy_free(policy);
    return 0;
}
