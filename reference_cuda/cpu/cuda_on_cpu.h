// Runs plain CUDA C on the CPU: blocks, threads, __shared__, __syncthreads, shuffles, <<<>>> and CUDA's launch limits.
// It is strict where a GPU is: shared memory starts as NaN, and a misaligned access fails.
#pragma once

#include <assert.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>

#define CUDA_ON_CPU 1
#define __global__
#define __device__
#define __host__
#define __constant__
#define __managed__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// One block runs at a time, so one copy will do. Nothing else is thread-local, which lets fibers.h find and poison it.
#define __shared__ thread_local

#include "types.h"
#include "runtime.h"
#include "../host/guard.h"
#include "fibers.h"
#include "intrinsics.h"
