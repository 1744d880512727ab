// Takes from the route "work" of a shared policy until it is killed. For each request it prints the
// time before and after admission, and the time until which it surely held its slot.

#define _POSIX_C_SOURCE 200809L

#include <inttypes.h>
#include <time.h>
#include <unistd.h>

#include "check.h"

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

int main(int argc, char **argv) {
    tickgate_policy *policy;
    tickgate_limiter *limiter;
    tickgate_route *work;
    tickgate_permit permit;
    CHECK(argc == 2);
    OK(tickgate_policy_load(argv[1], NULL, &policy));
    OK(tickgate_limiter_new(policy, &(tickgate_options){.account = "main"}, &limiter));
    OK(tickgate_limiter_route(limiter, "work", NULL, &work));
    for (uint64_t end = now() + 60 * SECOND; now() < end;) {
        uint64_t before = now();
        if (tickgate_route_try_acquire(work, 1, &permit) != TICKGATE_OK) {
            continue;
        }
        uint64_t after = now();
        if (after % 3 == 0) {
            OK(tickgate_permit_cancel(&permit));
            continue;
        }
        nanosleep(&(struct timespec){.tv_nsec = 1000}, NULL);
        dprintf(STDOUT_FILENO, "%" PRIu64 " %" PRIu64 " %" PRIu64 "\n", before, after, now());
        OK(tickgate_permit_release(&permit, 1));
    }
    return 1;
}
