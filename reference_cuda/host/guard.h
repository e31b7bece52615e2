// The entry point of every library. It turns a rejected launch, an assert, an exit() or an exception into a message,
// since the code that it calls may have been written to own its process.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <exception>

namespace guard {

enum Outcome { OK, FAILED, REFUSED };

struct Call {
    Outcome outcome;
    char message[600];
    cudaStream_t stream;
    unsigned thread_order;
    bool in_kernel;  // on the CPU header only
    jmp_buf way_out;
};
static Call call;

// Only the first complaint is kept: later ones follow from it.
static void report(Outcome outcome, const char* format, ...) {
    if (call.outcome != OK) return;
    call.outcome = outcome;
    va_list values;
    va_start(values, format);
    vsnprintf(call.message, sizeof call.message, format, values);
    va_end(values);
}

[[noreturn]] static void leave() { _longjmp(call.way_out, 1); }

static const char* file_name(const char* path) {
    const char* slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

constexpr size_t DEFAULT_SHARED_BYTES = 48 << 10;

// Reports the first of CUDA's limits that a launch breaks, and says whether there is one.
static bool breaks_limit(dim3 grid, dim3 block, size_t shared, size_t shared_allowed, size_t shared_on_card) {
    const unsigned long long threads = 1ull * block.x * block.y * block.z;
    if (!threads || !grid.x || !grid.y || !grid.z) {
        report(FAILED,
               "the launch asks for a grid of %ux%ux%u blocks of %ux%ux%u threads; every size must be at least 1",
               grid.x, grid.y, grid.z, block.x, block.y, block.z);
    } else if (threads > 1024) {
        report(FAILED, "the launch asks for %llu threads in a block (%ux%ux%u); the limit is 1024", threads, block.x,
               block.y, block.z);
    } else if (block.z > 64) {
        report(FAILED, "the launch asks for a block %u threads deep in z; the limit is 64", block.z);
    } else if (grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535) {
        report(FAILED, "the launch asks for a grid of %ux%ux%u blocks; the limit is 2147483647x65535x65535", grid.x,
               grid.y, grid.z);
    } else if (shared > shared_on_card) {
        report(FAILED, "the launch asks for %zu bytes of dynamic shared memory; the limit is %zu", shared,
               shared_on_card);
    } else if (shared > shared_allowed) {
        report(FAILED,
               "the launch asks for %zu bytes of dynamic shared memory; the limit is %zu until "
               "cudaFuncSetAttribute raises it, to %zu at most",
               shared, shared_allowed, shared_on_card);
    } else {
        return false;
    }
    return true;
}

static int run(void (*source)(const int64_t*, cudaStream_t), const int64_t* args, cudaStream_t stream, unsigned order) {
    call.outcome = OK;
    call.stream = stream;
    call.thread_order = order;
    call.in_kernel = false;
    cudaGetLastError();  // an error left by earlier code is not this call's
    if (_setjmp(call.way_out) == 0) {
        try {
            source(args, stream);
        } catch (const std::exception& error) {
            report(FAILED, "the host function threw: %s", error.what());
        }
    }
    if (cudaError_t error = cudaGetLastError()) report(FAILED, "CUDA reports: %s", cudaGetErrorString(error));
    fflush(stdout);
    return call.outcome;
}

}  // namespace guard

// The linker sends calls of a function to its __wrap_ twin.
extern "C" void __wrap_exit(int status) {
    if (cudaError_t error = cudaGetLastError())
        guard::report(guard::FAILED, "CUDA reports: %s", cudaGetErrorString(error));
    guard::report(guard::FAILED, "the host function called exit(%d)", status);
    guard::leave();
}

extern "C" void __wrap___assert_fail(const char* condition, const char* file, unsigned line, const char*) {
    // On the host an assert declines the input. In a kernel it is a failure, as on a GPU.
    const bool in_kernel = guard::call.in_kernel;
    guard::report(in_kernel ? guard::FAILED : guard::REFUSED, "%s:%u: assert(%s) failed%s", guard::file_name(file),
                  line, condition, in_kernel ? " in the kernel" : "");
    guard::leave();
}

#define GUARDED_ENTRY(source)                                                                                          \
    extern "C" __attribute__((visibility("default"))) int guarded_entry(const int64_t* args, cudaStream_t stream,      \
                                                                        unsigned thread_order, const char** message) { \
        *message = guard::call.message;                                                                                \
        return guard::run(source, args, stream, thread_order);                                                         \
    }
