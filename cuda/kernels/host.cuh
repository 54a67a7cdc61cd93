// The host side of every entry point: its context, its errors and its launches. nvcc parses this for
// every file and architecture, so it leaves out cuBLAS and <stdexcept>, which would double a small file's time.
#pragma once

#include <cuda_runtime.h>

#include "../abi.h"

constexpr size_t kWorkspaceBytes = 32 << 20;

struct Context {
  int device = 0;
  int processors = 0;
  bool hopper = false;  // whether to take the wgmma and bulk-copy paths
  cudaStream_t stream = nullptr;
  cudaStream_t transfers[2] = {};  // from the host tier, and to it
  struct cublasLtContext* blas = nullptr;
  void* workspace = nullptr;
};

// Throws an error, with a message as printf makes it.
[[noreturn]] __attribute__((format(printf, 1, 2))) void fail(const char* format, ...);

// The message of the error that is being handled. It lasts until this thread's next one.
const char* caught_message();

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that an error which is not fatal does not surface again
  fail("%s", cudaGetErrorString(status));
}

template <class Body>
const char* guard(Body body) {
  try {
    body();
    return nullptr;
  } catch (...) {
    return caught_message();
  }
}

#define S1Q_EXPORT extern "C" __attribute__((visibility("default")))

// A definition with other arguments than abi.h lists conflicts with these.
#define S1Q_DECLARE(name, Arguments) S1Q_EXPORT const char* s1q_##name(Context*, Arguments*);
S1Q_ENTRIES(S1Q_DECLARE)

// Go calls from any thread, and the current device belongs to the thread.
#define S1Q_ENTRY(name, Arguments)                                       \
  static void name##_entry(Context& context, Arguments& args);           \
  S1Q_EXPORT const char* s1q_##name(Context* context, Arguments* args) { \
    return guard([&] {                                                   \
      check(cudaSetDevice(context->device));                             \
      name##_entry(*context, *args);                                     \
    });                                                                  \
  }                                                                      \
  static void name##_entry(Context& context, Arguments& args)

__host__ __device__ constexpr int ceil_div(int count, int unit) { return (count + unit - 1) / unit; }

struct Launch {
  dim3 grid;
  int threads;
  size_t shared_bytes = 0;
};

// On Hopper a kernel starts while the one before it ends, so each must call await_inputs().
template <class... Parameters, class... Arguments>
void launch(const Context& context, void (*kernel)(Parameters...), Launch shape, Arguments... arguments) {
  if (shape.shared_bytes > 0) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shape.shared_bytes));
  }
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config{shape.grid, dim3(shape.threads),     shape.shared_bytes, context.stream,
                            &early,     context.hopper ? 1u : 0u};
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}
