// The parts of the CUDA runtime that the Go side drives. All work goes to one stream, but for tier.cu's.
#include <cstdarg>
#include <cstdio>
#include <stdexcept>

#include "blas.cuh"

constexpr size_t kMessageBytes = 256;

void fail(const char* format, ...) {
  char message[kMessageBytes];
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  throw std::runtime_error(message);
}

const char* caught_message() {
  static thread_local char message[kMessageBytes];
  try {
    throw;
  } catch (const std::exception& error) {
    snprintf(message, sizeof message, "%s", error.what());
  }
  return message;
}

// Tells which of the library's compilations the driver has taken for this card.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
__device__ bool compiled_for_hopper = true;
#else
__device__ bool compiled_for_hopper = false;
#endif

// Hopper's kernels are empty in any other compilation, such as one from PTX.
static bool has_hopper_kernels(const cudaDeviceProp& card) {
  bool hopper = false;
  if (cudaError_t status = cudaMemcpyFromSymbol(&hopper, compiled_for_hopper, sizeof hopper)) {
    cudaGetLastError();
    fail("the kernels cannot be loaded for compute capability %d.%d: %s", card.major, card.minor, cudaGetErrorString(status));
  }
  return hopper;
}

S1Q_EXPORT int s1q_abi() { return S1Q_ABI; }

S1Q_EXPORT Context* s1q_new_context() { return new Context; }

S1Q_EXPORT const char* s1q_open(Context* context, S1qOpen* args) {
  return guard([&] {
    int cards = 0;
    check(cudaGetDeviceCount(&cards));
    if (args->index >= cards) fail("this machine has %d GPUs, numbered from 0", cards);
    check(cudaSetDevice(context->device = args->index));
    cudaDeviceProp card;
    check(cudaGetDeviceProperties(&card, args->index));
    if (card.major < 8) fail("%s is too old: compute capability 8.0 or later is needed", card.name);
    context->processors = card.multiProcessorCount;
    args->hopper = context->hopper = has_hopper_kernels(card) && !args->portable;
    args->unified = card.integrated;
    snprintf(args->name, sizeof args->name, "%s", card.name);
    args->major = card.major;
    args->minor = card.minor;
    args->cache_bytes = card.l2CacheSize;
    args->blas_version = cublasLtGetVersion();
    check(cudaDriverGetVersion(&args->driver_version));
    check(cudaStreamCreateWithFlags(&context->stream, cudaStreamNonBlocking));
    for (auto& stream : context->transfers) check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    check(cublasLtCreate(&context->blas));
    check(cudaMalloc(&context->workspace, kWorkspaceBytes));
  });
}

// Errors are ignored: this also runs after a failed open and after a fatal fault.
S1Q_EXPORT const char* s1q_close(Context* context, S1qNothing*) {
  if (context->stream) {
    cudaSetDevice(context->device);
    cudaFree(context->workspace);
    if (context->blas) cublasLtDestroy(context->blas);
    for (auto stream : context->transfers) {
      if (stream) cudaStreamDestroy(stream);
    }
    cudaStreamDestroy(context->stream);
  }
  delete context;
  return nullptr;
}

S1Q_ENTRY(synchronize, S1qNothing) { check(cudaStreamSynchronize(context.stream)); }

S1Q_ENTRY(memory_info, S1qMemoryInfo) {
  size_t free_bytes, total_bytes;
  check(cudaMemGetInfo(&free_bytes, &total_bytes));
  args = {int64_t(free_bytes), int64_t(total_bytes)};
}

S1Q_ENTRY(allocate, S1qMemory) { check(cudaMalloc(&args.address, args.bytes)); }
S1Q_ENTRY(free, S1qMemory) { check(cudaFree(args.address)); }
S1Q_ENTRY(allocate_pinned, S1qMemory) { check(cudaMallocHost(&args.address, args.bytes)); }
S1Q_ENTRY(free_pinned, S1qMemory) { check(cudaFreeHost(args.address)); }
S1Q_ENTRY(fill, S1qMemory) { check(cudaMemsetAsync(args.address, args.fill, args.bytes, context.stream)); }
S1Q_ENTRY(copy, S1qMemory) {
  check(cudaMemcpyAsync(args.address, args.source, args.bytes, cudaMemcpyDefault, context.stream));
}

// Relaxed, because a goroutine may change threads between calls.
S1Q_ENTRY(begin_capture, S1qNothing) { check(cudaStreamBeginCapture(context.stream, cudaStreamCaptureModeRelaxed)); }

S1Q_ENTRY(end_capture, S1qGraph) {
  cudaGraph_t graph;
  check(cudaStreamEndCapture(context.stream, &graph));
  cudaGraphExec_t runnable;
  cudaError_t status = cudaGraphInstantiate(&runnable, graph);
  cudaGraphDestroy(graph);
  check(status);
  args.graph = runnable;
  check(cudaGraphUpload(runnable, context.stream));
}

S1Q_ENTRY(replay, S1qGraph) { check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(args.graph), context.stream)); }
S1Q_ENTRY(free_graph, S1qGraph) { check(cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(args.graph))); }

S1Q_ENTRY(mark_time, S1qEvent) {
  cudaEvent_t event;
  check(cudaEventCreate(&event));
  args.event = event;
  check(cudaEventRecord(event, context.stream));
}

// Waits for the later of two marks, and frees both.
S1Q_ENTRY(elapsed, S1qEvent) {
  auto since = static_cast<cudaEvent_t>(args.since), until = static_cast<cudaEvent_t>(args.event);
  check(cudaEventSynchronize(until));
  check(cudaEventElapsedTime(&args.milliseconds, since, until));
  check(cudaEventDestroy(since));
  check(cudaEventDestroy(until));
}
