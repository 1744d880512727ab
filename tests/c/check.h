#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tickgate.h"

#define SECOND UINT64_C(1000000000)

#define CHECK(condition)                                                                  \
    do {                                                                                  \
        if (!(condition)) {                                                               \
            fprintf(stderr, "%s:%d: %s (%s)\n", __FILE__, __LINE__, #condition,           \
                    tickgate_last_error());                                               \
            exit(1);                                                                      \
        }                                                                                 \
    } while (0)

#define OK(call) CHECK((call) == TICKGATE_OK)
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(tickgate_last_error(), words))
#define IS(name, text) ((name).length == strlen(text) && !memcmp((name).start, text, (name).length))

static inline uint32_t left(const tickgate_limiter *limiter, const char *limit, const char *key) {
    uint32_t units;
    OK(tickgate_limiter_remaining(limiter, limit, key, &units));
    return units;
}

// A preset at guard zero.
static inline tickgate_limiter *open_venue(const char *venue, const tickgate_clock *clock,
                                           bool single_owner) {
    static const uint64_t no_guard = 0;
    tickgate_options options;
    memset(&options, 0, sizeof options);
    options.is_private = true;
    options.clock = clock;
    options.guard = &no_guard;
    options.single_owner = single_owner;
    tickgate_policy *policy;
    tickgate_limiter *limiter;
    OK(tickgate_policy_venue(venue, NULL, &policy));
    OK(tickgate_limiter_new(policy, &options, &limiter));
    tickgate_policy_free(policy);
    return limiter;
}
