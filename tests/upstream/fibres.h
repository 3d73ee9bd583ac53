// Runs a CUDA grid on one host thread, a block at a time. Each thread of the block is a fibre, which gives way to the
// others when it reaches a barrier or exchanges values with its warp. As on a GPU, threads that have ended are not
// waited for.
#pragma once

#include <setjmp.h>
#include <ucontext.h>

#include <cstdlib>
#include <functional>
#include <stdexcept>
#include <string>

struct dim3 {
    unsigned x, y, z;
    dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {
        if (!x || !y || !z) throw std::runtime_error("cannot launch zero threads");
    }
};
struct uint3 { unsigned x, y, z; };
static uint3 threadIdx, blockIdx;
static dim3 blockDim, gridDim;

namespace fibres {

constexpr unsigned WARP = 32, MOST_THREADS = 1024;
// Not a power of two, or the tops of all stacks would compete for the same cache lines.
constexpr size_t STACK_BYTES = 65536 + 576;

union Value { float real; int whole; };
struct Thread;
// Called once the lanes have all arrived, to replace the value that each brought with the one that it takes away.
using Combine = void (*)(Thread *warp, unsigned lanes);

struct Thread {
    enum { NEW, AT_BARRIER, AT_EXCHANGE, ENDED } state;
    unsigned rank, lanes;
    Value value;
    Combine combine;
    uint3 index;
    long turns;
    jmp_buf start, paused;
};

static Thread threads[MOST_THREADS], *self;
static jmp_buf scheduler;
static const std::function<void()> *kernel;
static std::string failure;

[[noreturn]] static void fibre() {
    if (_setjmp(self->start)) {
        try {
            (*kernel)();
        } catch (const std::exception &error) {
            failure = error.what();
        }
        self->state = Thread::ENDED;
    }
    _longjmp(scheduler, 1);
}

// A context gives the fibre its stack. After that we switch by long jumps, which make no system call.
[[gnu::noinline]] static void create(Thread &thread) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = malloc(STACK_BYTES), .ss_size = STACK_BYTES};
    makecontext(&context, fibre, 0);
    self = &thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

[[gnu::noinline]] static void resume(Thread &thread) {
    self = &thread;
    threadIdx = thread.index;
    if (!_setjmp(scheduler)) _longjmp(thread.state == Thread::NEW ? thread.start : thread.paused, 1);
}

[[gnu::noinline]] static Value pause(decltype(Thread::state) state, Value value) {
    self->state = state;
    self->value = value;
    if (!_setjmp(self->paused)) _longjmp(scheduler, 1);
    return self->value;
}

// Returns how many threads brought a true vote.
static int barrier(bool vote) { return pause(Thread::AT_BARRIER, {.whole = vote}).whole; }

static Value exchange(unsigned lanes, Value value, Combine combine) {
    self->lanes = lanes;
    self->combine = combine;
    return pause(Thread::AT_EXCHANGE, value);
}

#define EACH_LANE(lane, lanes) for (unsigned rest = (lanes), lane; rest && (lane = __builtin_ctz(rest), true); rest &= rest - 1)

// Runs a warp until each of its threads is at the barrier or has ended.
static void run_warp(Thread *warp, unsigned alive) {
    for (unsigned ready = alive, waiting = 0; ready | waiting;) {
        if (!ready) throw std::runtime_error("a warp's threads wait for each other for ever");
        EACH_LANE(lane, ready) {
            if (warp[lane].state != Thread::ENDED) resume(warp[lane]);
            if (!failure.empty()) throw std::runtime_error(failure);
            alive &= ~(unsigned(warp[lane].state == Thread::ENDED) << lane);
            waiting |= unsigned(warp[lane].state == Thread::AT_EXCHANGE) << lane;
        }
        ready = 0;
        for (unsigned unseen = waiting; unseen;) {
            const Thread &first = warp[__builtin_ctz(unseen)];
            unsigned arrived = 0;
            EACH_LANE(lane, unseen) arrived |= unsigned(warp[lane].lanes == first.lanes) << lane;
            if (arrived == (first.lanes & alive)) first.combine(warp, arrived), ready |= arrived;
            unseen &= ~arrived;
        }
        waiting &= ~ready;
    }
}

static void run_block(const std::function<void()> &body) {
    static unsigned created = 0;
    const unsigned count = blockDim.x * blockDim.y * blockDim.z;
    if (count > MOST_THREADS) throw std::runtime_error("a block has too many threads");
    while (created < count) create(threads[created++]);
    kernel = &body;
    failure.clear();
    for (unsigned rank = 0; rank < count; rank++) {
        Thread &thread = threads[rank];
        thread.state = Thread::NEW, thread.rank = rank, thread.turns = 0;
        thread.index = {rank % blockDim.x, rank / blockDim.x % blockDim.y, rank / (blockDim.x * blockDim.y)};
    }
    for (bool more = true; more;) {
        for (unsigned first = 0; first < count; first += WARP)
            run_warp(threads + first, count - first < WARP ? (1u << (count - first)) - 1 : ~0u);
        int votes = more = 0;
        for (unsigned rank = 0; rank < count; rank++)
            if (threads[rank].state == Thread::AT_BARRIER) votes += threads[rank].value.whole, more = true;
        for (unsigned rank = 0; rank < count; rank++) threads[rank].value.whole = votes;
    }
}

} // namespace fibres
