// What it takes to time a product fairly and to compare its bits.
#include "values.cuh"

namespace {

constexpr int kThreads = 256;

// Values in (-1, 1) from a hash of their place, with rows that repeat.
__global__ void fill_trial(S1qTrial args) {
  await_inputs();
  for (int column = threadIdx.x; column < args.values.width; column += kThreads) {
    uint32_t hash = (blockIdx.x % S1Q_TRIAL_PERIOD * args.values.width + column + 1) * 0x9e3779b1u;
    hash = (hash ^ hash >> 15) * 0x85ebca6bu;
    row_of(args.values, blockIdx.x)[column] = __float2bfloat16(int32_t(hash ^ hash >> 13) * 0x1p-31f);
  }
}

__global__ void compare_trial(S1qTrial args) {
  await_inputs();
  const bf16 *values = row_of(args.values, blockIdx.x),
             *expected = row_of(args.expected, blockIdx.x % S1Q_TRIAL_PERIOD);
  bool differs = false;
  for (int column = threadIdx.x; column < args.values.width; column += kThreads) {
    differs |= __bfloat16_as_ushort(values[column]) != __bfloat16_as_ushort(expected[column]);
  }
  if (__syncthreads_or(differs) && threadIdx.x == 0) *args.differs = 1;
}

// Reading leaves the cache clean. Writing would charge the next kernel for the write-back.
__global__ void flush_cache(S1qMemory args) {
  await_inputs();
  const uint4* words = static_cast<const uint4*>(args.address);
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < args.bytes / 16; i += gridDim.x * kThreads) {
    asm volatile("{.reg .b32 a, b, c, d; ld.volatile.global.v4.b32 {a, b, c, d}, [%0];}" ::"l"(words + i));
  }
}

}  // namespace

S1Q_ENTRY(fill_trial, S1qTrial) { launch(context, fill_trial, {dim3(args.rows), kThreads}, args); }
S1Q_ENTRY(compare_trial, S1qTrial) { launch(context, compare_trial, {dim3(args.rows), kThreads}, args); }
S1Q_ENTRY(flush_cache, S1qMemory) { launch(context, flush_cache, {dim3(8 * context.processors), kThreads}, args); }
