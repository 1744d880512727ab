// Takes all that it can get of route "x" in a policy, as one of the hosts on a server.

#include "check.h"

int main(int argc, char **argv) {
    tickgate_policy *policy;
    tickgate_limiter *limiter;
    tickgate_route *route;
    tickgate_permit permit;
    tickgate_options options = {0};
    int taken = 0;
    CHECK(argc == 3);
    options.account = "main";
    options.shared = "redis://:s3cret@/";
    OK(tickgate_policy_from_toml(argv[1], NULL, &policy));
    FAILS(tickgate_limiter_new(policy, &options, &limiter), TICKGATE_SYSTEM_ERROR, "expected redis");
    options.shared = argv[2];
    OK(tickgate_limiter_new(policy, &options, &limiter));
    OK(tickgate_limiter_check_lease(limiter));
    OK(tickgate_limiter_route(limiter, "x", NULL, &route));
    while (tickgate_route_acquire(route, 1, SECOND, &permit) == TICKGATE_OK) taken++;
    printf("%d\n", taken);
    tickgate_route_free(route);
    tickgate_limiter_free(limiter);
    tickgate_policy_free(policy);
    return 0;
}
