// Times tickgate from C. Takes the path of the benchmark's policy.

#define _POSIX_C_SOURCE 199309L

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "tickgate.h"

enum { CALLS = 1000000, ROUNDS = 11 };

#define HEADER(name, value) {name, sizeof name - 1, value, sizeof value - 1}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void require(bool holds, const char *work) {
    if (!holds) {
        fprintf(stderr, "%s: left the path that it names. %s\n", work, tickgate_last_error());
        exit(1);
    }
}

// Prints the median time of `call`, which may use the rising `count` and must always be true.
#define TIME(work, call)                                                       \
    do {                                                                       \
        double times[ROUNDS];                                                  \
        uint64_t count = 0;                                                    \
        for (int round = 0; round < ROUNDS; round++) {                         \
            double start = seconds();                                          \
            for (uint64_t end = count + CALLS; count < end; count++) {         \
                require(call, work);                                           \
            }                                                                  \
            times[round] = (seconds() - start) * 1e9 / CALLS;                  \
        }                                                                      \
        qsort(times, ROUNDS, sizeof *times, ascending);                        \
        printf("%-52s %8.2f\n", work, times[ROUNDS / 2]);                      \
    } while (0)

static tickgate_route *route(const tickgate_policy *policy, const char *name,
                             tickgate_options options) {
    tickgate_limiter *limiter;
    tickgate_route *found;
    require(tickgate_limiter_new(policy, &options, &limiter) == TICKGATE_OK, name);
    require(tickgate_limiter_route(limiter, name, NULL, &found) == TICKGATE_OK, name);
    tickgate_limiter_free(limiter);
    return found;
}

static bool settled(const tickgate_route *reported) {
    static const tickgate_header headers[] = {
        HEADER("content-type", "application/json"),   HEADER("content-length", "17"),
        HEADER("gw-ratelimit-limit", "4000000000"),   HEADER("gw-ratelimit-remaining", "3999999999"),
        HEADER("gw-ratelimit-reset", "489"),
    };
    static const char body[] = "{\"code\":\"200000\"}";
    tickgate_permit permit;
    tickgate_outcome outcome;
    return tickgate_route_try_acquire(reported, 1, &permit) == TICKGATE_OK &&
           tickgate_permit_settle(&permit, 200, headers, 5, body, sizeof body - 1, &outcome) ==
               TICKGATE_OK &&
           !outcome.refused;
}

int main(int argc, char **argv) {
    tickgate_policy *policy;
    tickgate_clock *clock;
    tickgate_permit permit;
    require(argc == 2 && tickgate_policy_load(argv[1], NULL, &policy) == TICKGATE_OK, "policy");
    require(tickgate_clock_new(0, &clock) == TICKGATE_OK, "clock");
    const tickgate_options usual = {0};
    tickgate_route *bucket = route(policy, "bucket", usual);
    tickgate_route *timed = route(policy, "bucket", (tickgate_options){.clock = clock});
    tickgate_route *owned =
        route(policy, "bucket", (tickgate_options){.clock = clock, .single_owner = true});
    tickgate_route *anchored = route(policy, "anchored", usual);
    tickgate_route *reported = route(policy, "reported", usual);

    printf("\n%-52s %8s\n", "C", "ns");
    TIME("bucket", tickgate_route_allow(bucket, 1));
    TIME("bucket, caller's time", tickgate_route_allow_at(timed, 1, 10 * count));
    TIME("single-owner bucket, caller's time", tickgate_route_allow_at(owned, 1, 10 * count));
    TIME("bucket, try_acquire", tickgate_route_try_acquire(bucket, 1, &permit) == TICKGATE_OK);
    TIME("anchored window", tickgate_route_allow(anchored, 1));
    TIME("try_acquire and settle, with a report in headers", settled(reported));
    return 0;
}
