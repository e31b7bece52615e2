// A launch on the CPU. Blocks run one after another. Each thread is a fiber, which runs until it must wait for others:
// at __syncthreads, or at an exchange within its warp.
#pragma once

#include <link.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

static uint3 threadIdx, blockIdx;
static dim3 blockDim, gridDim;
constexpr int warpSize = 32;

namespace cuda_on_cpu {

enum State { READY, AT_BARRIER, AT_EXCHANGE, DONE };

// What a lane brings to a warp's exchange, and what it takes away.
struct Exchange {
    unsigned mask;
    int source_lane;
    uint64_t offered, received;
    unsigned ballot;
};

struct Fiber {
    State state;
    bool started;
    Exchange exchange;
    jmp_buf resume;
};

constexpr size_t STACK_BYTES = 256 << 10;
constexpr uint64_t POISON = ~0ull;  // NaN in every float type

static Fiber fibers[1024];
static int thread_count, current;
static jmp_buf scheduler;
static void (*kernel_body)(void*);
static void* kernel_closure;
alignas(1024) static unsigned char dynamic_shared[SHARED_ON_CARD];
static thread_local char shared_anchor;
static int launch_sites;
template <class Kernel>
static const int counted_site = ++launch_sites;

// _setjmp does the switching because swapcontext makes a system call each time.
static __attribute__((noinline)) void pause_as(State state) {
    fibers[current].state = state;
    if (_setjmp(fibers[current].resume) == 0) _longjmp(scheduler, 1);
}

static void fiber_main() {
    for (;;) {
        kernel_body(kernel_closure);
        pause_as(DONE);
    }
}

static __attribute__((noinline)) void resume(int thread) {
    current = thread;
    threadIdx = {thread % blockDim.x, thread / blockDim.x % blockDim.y, thread / blockDim.x / blockDim.y};
    if (_setjmp(scheduler)) return;
    if (fibers[thread].started) _longjmp(fibers[thread].resume, 1);

    static char* const stacks = (char*)mmap(nullptr, 1024 * STACK_BYTES, PROT_READ | PROT_WRITE,
                                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks + thread * STACK_BYTES;
    context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, fiber_main, 0);
    fibers[thread].started = true;
    setcontext(&context);
}

// The order in which to visit 0..count-1: rising, falling, or in seeded strides that reach each once.
struct Order {
    uint64_t count, first = 0, stride = 1;

    explicit Order(uint64_t count) : count(count) {
        const uint64_t seed = guard::call.thread_order;
        if (seed == 1) first = stride = count - 1;
        if (seed < 2) return;
        first = (seed * 0x9e3779b97f4a7c15 >> 33) % count;
        stride = (seed * 0xc2b2ae3d27d4eb4f >> 33) % count;
        while (common_divisor(stride, count) != 1) stride++;
    }
    uint64_t operator[](uint64_t turn) const { return (first + turn * stride) % count; }
    static uint64_t common_divisor(uint64_t a, uint64_t b) { return b ? common_divisor(b, a % b) : a; }
};

// Completes the exchange that `thread` waits at, if every living lane of its mask has arrived.
static bool complete_exchange(int thread) {
    Fiber* const warp = fibers + thread / 32 * 32;
    const int lanes = thread_count - thread / 32 * 32 < 32 ? thread_count - thread / 32 * 32 : 32;
    const unsigned mask = fibers[thread].exchange.mask | 1u << thread % 32;
    unsigned present = 0, ballot = 0;
    for (int lane = 0; lane < lanes; lane++) {
        if (!(mask >> lane & 1) || warp[lane].state == DONE) continue;
        if (warp[lane].state != AT_EXCHANGE) return false;
        present |= 1u << lane;
        ballot |= unsigned(warp[lane].exchange.offered != 0) << lane;
    }
    for (int lane = 0; lane < lanes; lane++) {
        if (!(present >> lane & 1)) continue;
        Exchange& exchange = warp[lane].exchange;
        exchange.received = present >> exchange.source_lane & 1 ? warp[exchange.source_lane].exchange.offered : POISON;
        exchange.ballot = ballot;
        warp[lane].state = READY;
    }
    return true;
}

static void run_block() {
    const Order order(thread_count);
    for (int thread = 0; thread < thread_count; thread++) fibers[thread].state = READY;
    for (;;) {
        for (int turn = 0; turn < thread_count; turn++) {
            if (fibers[order[turn]].state == READY) resume(order[turn]);
        }
        int waiting[DONE + 1] = {};
        for (int thread = 0; thread < thread_count; thread++) {
            if (fibers[thread].state == AT_EXCHANGE) complete_exchange(thread);
            waiting[fibers[thread].state]++;
        }
        if (waiting[DONE] == thread_count) return;
        if (waiting[READY]) continue;
        if (waiting[AT_EXCHANGE]) {
            guard::report(guard::FAILED,
                          "deadlock in block (%u, %u, %u): %d threads wait in a shuffle for lanes that "
                          "wait at __syncthreads",
                          blockIdx.x, blockIdx.y, blockIdx.z, waiting[AT_EXCHANGE]);
            guard::leave();
        }
        for (int thread = 0; thread < thread_count; thread++) {
            if (fibers[thread].state == AT_BARRIER) fibers[thread].state = READY;
        }
    }
}

struct Span {
    char* start;
    size_t bytes;
};

// All __shared__ variables: this library's thread-local segment.
static Span static_shared() {
    Span span = {&shared_anchor, 1};
    dl_iterate_phdr(
        [](dl_phdr_info* library, size_t, void* found) {
            for (int i = 0; i < library->dlpi_phnum; i++) {
                const Span segment = {(char*)library->dlpi_tls_data, library->dlpi_phdr[i].p_memsz};
                if (library->dlpi_phdr[i].p_type != PT_TLS || !segment.start) continue;
                if (size_t(&shared_anchor - segment.start) < segment.bytes) return *(Span*)found = segment, 1;
            }
            return 0;
        },
        &span);
    return span;
}

static void run_grid(dim3 grid, dim3 block, size_t shared_bytes) {
    if (guard::call.in_kernel) {
        guard::report(guard::REFUSED,
                      "the CPU header lacks dynamic parallelism (a launch in a kernel). Run it on a GPU.");
        guard::leave();
    }
    if (guard::breaks_limit(grid, block, shared_bytes, shared_allowed, SHARED_ON_CARD)) {
        last_error = cudaErrorInvalidValue;
        return;
    }
    gridDim = grid;
    blockDim = block;
    thread_count = block.x * block.y * block.z;
    // An earlier launch may have been abandoned with its fibers half-way.
    for (Fiber& fiber : fibers) fiber.started = fiber.started && fiber.state == DONE;
    const Span shared = static_shared();
    // The segment holds every kernel's variables and some padding, so it tells one kernel's need only where there is
    // one.
    if (launch_sites == 1 && shared.bytes >= guard::DEFAULT_SHARED_BYTES + 256) {
        guard::report(guard::REFUSED, "the kernel declares %zu bytes of static shared memory; the limit is %zu",
                      shared.bytes / 256 * 256, guard::DEFAULT_SHARED_BYTES);
        guard::leave();
    }
    const Order order(uint64_t(grid.x) * grid.y * grid.z);
    guard::call.in_kernel = true;
    for (uint64_t turn = 0; turn < order.count; turn++) {
        const uint64_t index = order[turn];
        blockIdx = {unsigned(index % grid.x), unsigned(index / grid.x % grid.y), unsigned(index / grid.x / grid.y)};
        memset(shared.start, 0xff, shared.bytes);
        memset(dynamic_shared, 0xff, shared_bytes);
        run_block();
    }
    guard::call.in_kernel = false;
}

// kernel<<<grid, block>>>(arguments) is rewritten to configure(kernel, grid, block)(arguments).
template <class Kernel>
auto configure(Kernel kernel, dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t = 0) {
    (void)&counted_site<Kernel>;
    return [=](auto... arguments) {
        auto body = [&] { kernel(arguments...); };
        kernel_closure = &body;
        kernel_body = [](void* closure) { (*static_cast<decltype(body)*>(closure))(); };
        run_grid(grid, block, shared_bytes);
    };
}

// What -fsanitize=alignment knows about an access.
struct Access {
    const char* file;
    unsigned line, column;
    const void* type;
    unsigned char log_alignment;
};

}  // namespace cuda_on_cpu

extern "C" void __ubsan_handle_type_mismatch_v1(void* about, void* address) {
    if (!guard::call.in_kernel) return;
    const auto* access = static_cast<const cuda_on_cpu::Access*>(about);
    const unsigned alignment = 1u << access->log_alignment;
    guard::report(guard::FAILED,
                  "%s:%u: misaligned address: the access needs a multiple of %u bytes, and is %u past one",
                  guard::file_name(access->file), access->line, alignment, unsigned(uintptr_t(address) % alignment));
    guard::leave();
}
