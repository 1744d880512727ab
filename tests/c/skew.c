// Preloaded, it moves a process's wall clock by the seconds in the file that SKEW_FILE names.

#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static double skew(void) {
    char text[32] = {0};
    const int file = open(getenv("SKEW_FILE"), O_RDONLY);
    const ssize_t length = read(file, text, sizeof text - 1);
    close(file);
    return length > 0 ? atof(text) : 0;
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    const long result = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME) {
        const long long ns = time->tv_sec * 1000000000LL + time->tv_nsec + (long long)(skew() * 1e9);
        *time = (struct timespec){ns / 1000000000, ns % 1000000000};
    }
    return (int)result;
}

int gettimeofday(struct timeval *restrict time, void *restrict zone) {
    struct timespec exact;
    (void)zone;
    clock_gettime(CLOCK_REALTIME, &exact);
    *time = (struct timeval){exact.tv_sec, exact.tv_nsec / 1000};
    return 0;
}
