// The benchmark's C worker: the C API, and folly. workers.py describes its lines.

#include <folly/TokenBucket.h>
#include <pthread.h>

#include <barrier>
#include <chrono>
#include <functional>
#include <iostream>
#include <map>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "tickgate.hpp"

using Clock = std::chrono::steady_clock;
using std::string;
using tickgate::header;

constexpr uint64_t STEP_NS = 10, BURST = 999, CROWD = 4000, KEYS = 2000, SWEPT_BYTES = 4 << 20;

struct Job {
    string timing, work, policy, route, place;
    uint64_t calls;
    uint32_t n;
};

struct Timed {
    uint64_t misses = 0;
    std::vector<double> times;
};

using Round = std::function<Timed()>;

static double since(Clock::time_point start) {
    return std::chrono::duration<double, std::nano>(Clock::now() - start).count();
}

template <class Call> static Timed in_a_loop(uint64_t first, uint64_t calls, Call call) {
    uint64_t misses = 0;
    const auto start = Clock::now();
    for (uint64_t count = first; count < first + calls; count++) misses += !call(count);
    return {misses, {since(start) / double(calls)}};
}

template <class Call> static Timed one_by_one(const Job &job, Call call) {
    static std::vector<char> swept(SWEPT_BYTES);
    Timed timed;
    for (uint64_t count = 0; count < job.calls; count++) {
        for (uint64_t i = 0; job.timing == "pause" && i < BURST; i++) (void)call(count);
        for (size_t at = 0; at < SWEPT_BYTES; at += 64) swept[at]++;
        if (job.timing == "pause") std::this_thread::sleep_for(std::chrono::milliseconds(110));
        since(Clock::now());  // The stopwatch itself is not to be cold.
        const auto start = Clock::now();
        timed.misses += !call(count);
        timed.times.push_back(since(start));
    }
    return timed;
}

template <class Call> static Timed on_two_cores(uint64_t calls, Call call) {
    Timed each[2];
    std::barrier start(2);
    const auto work = [&](unsigned thread) {
        cpu_set_t core{};
        CPU_SET(thread * (std::thread::hardware_concurrency() - 1), &core);
        pthread_setaffinity_np(pthread_self(), sizeof core, &core);
        start.arrive_and_wait();
        each[thread] = in_a_loop(0, calls, call);
    };
    { std::jthread first(work, 0), second(work, 1); }
    return {each[0].misses + each[1].misses, {each[0].times[0], each[1].times[0]}};
}

// `call` is given a rising count, and says whether it took the path that it names.
template <class Call> static Round round(const Job &job, Call call) {
    return [job, call, next = uint64_t(0)]() mutable {
        if (job.timing == "threads") return on_two_cores(job.calls, call);
        if (job.timing != "loop") return one_by_one(job, call);
        return in_a_loop(std::exchange(next, next + job.calls), job.calls, call);
    };
}

static tickgate::Limiter open(const Job &job, const tickgate::Policy &policy) {
    const auto has = [&](const char *text) { return job.place.find(text) != string::npos; };
    const tickgate::ManualClock clock = *tickgate::ManualClock::at({});
    tickgate_options options{};
    options.account = "bench";
    options.shared = has("/") ? job.place.c_str() : nullptr;
    options.is_private = !has("/");
    options.clock = has("caller's time") ? clock.get() : nullptr;
    options.single_owner = has("single owner");
    return *tickgate::Limiter::open(policy, options);
}

template <class T> static std::shared_ptr<T> kept(T value) { return std::make_shared<T>(std::move(value)); }

static Round with_permit(const Job &job, std::shared_ptr<tickgate::Route> route) {
    static const tickgate_header headers[] = {
        header("content-type", "application/json"), header("content-length", "17"),
        header("gw-ratelimit-limit", "4000000000"), header("gw-ratelimit-remaining", "3999999999"),
        header("gw-ratelimit-reset", "489"),
    };
    const auto *message = R"({"code":"200000","rateLimit":{"remaining":3999999999,"reset":489}})";
    const auto then = [&](auto act) {
        return round(job, [route, act, n = job.n](uint64_t) {
            tickgate::Permit permit = route->try_acquire(n);
            return permit && act(permit);
        });
    };
    if (job.work.ends_with("cancel")) return then([](auto &permit) { return permit.cancel(), true; });
    if (job.work == "release") return then([](auto &permit) { return permit.release(), true; });
    if (job.work == "settle")
        return then([](auto &it) { return !it.settle(200, headers, R"({"code":"200000"})")->refused; });
    if (job.work == "settle_message")
        return then([message](auto &it) { return !it.settle_message(message)->refused; });
    return job.work == "try_acquire" ? then([](auto &) { return true; }) : nullptr;
}

static Round admission(const Job &job, std::shared_ptr<tickgate::Route> route) {
    const uint32_t n = job.n;
    const tickgate_route *bare = route->get();
    const auto is = [&](const char *work) { return job.work == work; };
    while (job.work.starts_with("refused") && route->allow(n)) {}
    for (uint64_t i = 0; job.work.starts_with("crowded") && i < CROWD; i++) (void)route->allow();
    if (is("allow")) return round(job, [route, bare, n](uint64_t) { return tickgate_route_allow(bare, n); });
    if (is("allow_at"))
        return round(job, [route, bare](uint64_t at) { return tickgate_route_allow_at(bare, 1, at * STEP_NS); });
    if (is("acquire")) return round(job, [=](uint64_t) { return bool(route->acquire(n)); });
    if (is("refused allow")) return round(job, [=](uint64_t) { return !route->allow(n); });
    if (is("refused try_acquire")) return round(job, [=](uint64_t) { return !route->try_acquire(n); });
    if (is("refused wait_time")) return round(job, [=](uint64_t) { return route->check(n).wait.count() > 0; });
    if (is("aged"))
        return round(job, [=](uint64_t at) { return route->aged(std::chrono::seconds(at % 64)).allow(n); });
    return with_permit(job, route);
}

static Round prepare(const Job &job) {
    const auto is = [&](const char *work) { return job.work == work; };
    const auto peer = std::make_shared<folly::TokenBucket>(1e9, 1e9);
    if (is("folly")) return round(job, [peer](uint64_t) { return peer->consume(1); });
    if (is("folly, caller's time"))
        return round(job, [peer](uint64_t at) { return peer->consume(1, 1 + 1e-9 * double(at * STEP_NS)); });

    const auto policy = kept(*tickgate::Policy::load(job.policy.c_str()));
    const auto limiter = kept(open(job, *policy));
    string method, url, body;
    std::istringstream(job.route) >> method >> url >> body;
    if (is("load")) return round(job, [=](uint64_t) { return bool(tickgate::Policy::load(job.policy.c_str())); });
    if (is("open")) return round(job, [=](uint64_t) { return limiter->get() && open(job, *policy).get(); });
    if (is("route")) return round(job, [=](uint64_t) { return bool(limiter->route(job.route.c_str(), "key")); });
    if (is("route_for")) return round(job, [=](uint64_t) { return bool(limiter->route_for(method.c_str(), url.c_str())); });
    if (is("routes_for"))
        return round(job, [=](uint64_t) {
            const tickgate_request request{method.c_str(), url.c_str(), body.data(), body.size(), nullptr, nullptr};
            tickgate_route *route = nullptr;
            size_t count = 0;
            tickgate_limiter_routes_for(limiter->get(), &request, &route, 1, &count);
            return tickgate::Route(route).get() && count == 1;
        });
    if (is("keys")) {
        const auto routes = kept(std::vector<tickgate::Route>());
        for (uint64_t key = 0; key < KEYS; key++)
            routes->push_back(*limiter->route(job.route.c_str(), std::to_string(key).c_str()));
        return round(job, [routes, n = job.n](uint64_t at) { return (*routes)[at % KEYS].allow(n); });
    }
    return admission(job, kept(*limiter->route(job.route.c_str(), "key")));
}

static Job read(const string &line) {
    std::istringstream fields(line);
    const auto next = [&] {
        string field;
        return std::getline(fields, field, '\t'), field;
    };
    Job job;
    job.timing = next(), job.calls = std::stoull(next()), job.work = next(), job.policy = next();
    job.route = next(), job.place = next(), job.n = uint32_t(std::stoul(next()));
    return job;
}

int main() {
    std::map<string, Round> rounds;
    for (string line; std::getline(std::cin, line);) {
        if (line.empty()) {
            rounds.clear();
            continue;
        }
        if (!rounds.contains(line)) rounds[line] = prepare(read(line));
        const Timed timed = rounds[line]();
        std::cout << timed.misses;
        for (const double time : timed.times) std::cout << ' ' << time;
        std::cout << std::endl;
    }
}
