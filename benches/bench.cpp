// Times the C API beside folly's token bucket. Takes the path of the benchmark's policy.

#include <folly/TokenBucket.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "tickgate.h"

constexpr int CALLS = 1'000'000, ROUNDS = 11;
using Times = std::array<double, ROUNDS>;

#define HEADER(name, value) {name, sizeof name - 1, value, sizeof value - 1}

static void require(bool holds, const char *work) {
    if (!holds) {
        std::fprintf(stderr, "%s: left the path that it names. %s\n", work, tickgate_last_error());
        std::exit(1);
    }
}

// Nanoseconds for each `call`, which gets a rising count and must always be true.
template <class Call> static double time_round(const char *work, int round, Call call) {
    const auto start = std::chrono::steady_clock::now();
    for (uint64_t count = uint64_t(round) * CALLS, end = count + CALLS; count < end; count++) {
        require(call(count), work);
    }
    return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / CALLS;
}

static double median(Times times) {
    std::sort(times.begin(), times.end());
    return times[ROUNDS / 2];
}

template <class Call> static void report(const char *work, Call call) {
    Times times;
    for (int round = 0; round < ROUNDS; round++) times[round] = time_round(work, round, call);
    std::printf("%-52s %8.2f\n", work, median(times));
}

// Whether the ratio to the peer reaches `must`.
template <class Ours, class Peer>
static bool compare(const char *work, double must, double aim, Ours ours, Peer peer) {
    Times own, theirs;
    for (int round = 0; round < ROUNDS; round++) {
        own[round] = time_round(work, round, ours);
        theirs[round] = time_round(work, round, peer);
    }
    const double ratio = median(theirs) / median(own);
    std::printf("%-52s %8.2f %9.2f %6.2f %5.2f %5.2f  %s\n", work, median(own), median(theirs), ratio,
                must, aim, ratio >= aim ? "aim met" : ratio >= must ? "ok" : "MISSED");
    return ratio >= must;
}

static tickgate_route *route(const tickgate_policy *policy, const char *name,
                             const tickgate_clock *clock = nullptr, bool single_owner = false) {
    tickgate_options options{};
    options.clock = clock;
    options.single_owner = single_owner;
    tickgate_limiter *limiter;
    tickgate_route *found;
    require(tickgate_limiter_new(policy, &options, &limiter) == TICKGATE_OK, name);
    require(tickgate_limiter_route(limiter, name, nullptr, &found) == TICKGATE_OK, name);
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
    require(argc == 2 && tickgate_policy_load(argv[1], nullptr, &policy) == TICKGATE_OK, "policy");
    require(tickgate_clock_new(0, &clock) == TICKGATE_OK, "clock");
    const auto *bucket = route(policy, "bucket"), *timed = route(policy, "bucket", clock),
               *owned = route(policy, "bucket", clock, true), *anchored = route(policy, "anchored"),
               *reported = route(policy, "reported");
    folly::TokenBucket peer(1e9, 1e9), timed_peer(1e9, 1e9);

    std::printf("\n%-52s %8s %9s %6s %5s %5s\n", "C", "ns", "folly", "ratio", "must", "aim");
    bool met = compare(
        "bucket", 3, 4, [&](uint64_t) { return tickgate_route_allow(bucket, 1); },
        [&](uint64_t) { return peer.consume(1); });
    met &= compare(
        "bucket, caller's time", 1.3, 2,
        [&](uint64_t count) { return tickgate_route_allow_at(timed, 1, 10 * count); },
        [&](uint64_t count) { return timed_peer.consume(1, 1 + 1e-8 * double(count)); });
    report("single-owner bucket, caller's time",
           [&](uint64_t count) { return tickgate_route_allow_at(owned, 1, 10 * count); });
    report("bucket, try_acquire",
           [&](uint64_t) { return tickgate_route_try_acquire(bucket, 1, &permit) == TICKGATE_OK; });
    report("anchored window", [&](uint64_t) { return tickgate_route_allow(anchored, 1); });
    report("try_acquire and settle, with a report in headers", [&](uint64_t) { return settled(reported); });
    return !met;
}
