// Matrix products through cuBLASLt, never splitting a sum: a row's bits must not depend on how
// many rows there are.
#include <cstring>
#include <iterator>

#include "blas.cuh"
#include "fp8.cuh"
#include "tiled_product.cuh"

namespace {

constexpr int kThreads = 256;
// Timing is noisy, and takes time, so only the likeliest are timed.
constexpr size_t kTilingsAlone = 12, kTilingsBesideBlas = 6;
static_assert(kTilingsAlone <= S1Q_MAX_CANDIDATES);

// cuBLASLt is column-major, so it sees outᵀ = weights · inᵀ.
struct Problem {
  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t weights, in, out;
  const void *weights_data, *in_data;
  bf16* destination;

  explicit Problem(const S1qProduct& args) {
    bool gated = is_gated(args.epilogue);
    destination = gated ? args.ungated : args.out.data;
    if (int depth = args.weights.width; args.fp8_weights.codes) {
      weights_data = args.fp8_weights.codes, in_data = args.fp8_in.codes;
      check(cublasLtMatrixLayoutInit(&weights, CUDA_R_8F_E4M3, depth, args.outputs, depth));
      check(cublasLtMatrixLayoutInit(&in, CUDA_R_8F_E4M3, depth, args.rows, depth));
    } else {
      weights_data = args.weights.data, in_data = args.in.data;
      check(cublasLtMatrixLayoutInit(&weights, CUDA_R_16BF, depth, args.outputs, args.weights.stride));
      check(cublasLtMatrixLayoutInit(&in, CUDA_R_16BF, depth, args.rows, args.in.stride));
    }
    check(cublasLtMatrixLayoutInit(&out, CUDA_R_16BF, args.outputs, args.rows, gated ? args.outputs : args.out.stride));
    check(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    int epilogue =
        (args.bias ? CUBLASLT_EPILOGUE_BIAS : 0) | (args.epilogue == S1Q_GELU_TANH ? CUBLASLT_EPILOGUE_GELU : 0);
    if (epilogue) set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    if (args.bias) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, args.bias);
  }

  template <class Value>
  void set(cublasLtMatmulDescAttributes_t attribute, Value value) {
    check(cublasLtMatmulDescSetAttribute(&operation, attribute, &value, sizeof value));
  }
};

// The epilogues that cuBLASLt lacks.
__global__ void finish(S1qProduct args) {
  await_inputs();
  int row = blockIdx.x, column = 8 * (blockIdx.y * kThreads + threadIdx.x);
  if (column >= args.out.width) return;
  bf16* out = row_of(args.out, row) + column;
  if (is_gated(args.epilogue)) {
    const bf16* both = args.ungated + int64_t(row) * args.outputs + 2 * column;
    uint4 gate = load_raw(both), up = load_raw(both + S1Q_GATE_RUN);
    return store(out, glu(args.epilogue, gate, up));
  }
  FloatX8 values = load(out);
#pragma unroll
  for (int i = 0; i < 8; i++) values[i] *= normcdff(values[i]);
  store(out, values);
}

// cuBLASLt multiplies the bare codes, since on most cards it cannot take a scale for each row.
__global__ void finish_fp8(S1qProduct args) {
  await_inputs();
  int row = blockIdx.x, column = 8 * (blockIdx.y * kThreads + threadIdx.x);
  if (column >= args.out.width) return;
  uint32_t own = scale_pair(args.fp8_in.scales, row);
  auto scaled = [&](const bf16* sums, int first) -> uint4 {
    uint4 raw = load_raw(sums + first), scales = load_raw(args.fp8_weights.scales + first);
    return {rescale(raw.x, scales.x, own), rescale(raw.y, scales.y, own), rescale(raw.z, scales.z, own),
            rescale(raw.w, scales.w, own)};
  };
  bf16* out = row_of(args.out, row);
  if (!is_gated(args.epilogue)) return store(out + column, scaled(out, column));
  const bf16* both = args.ungated + int64_t(row) * args.outputs;
  store(out + column, glu(args.epilogue, scaled(both, 2 * column), scaled(both, 2 * column + S1Q_GATE_RUN)));
}

// A product in FP8 takes no bias, so this follows it, and applies the gate too if there is one.
__global__ void add_bias(S1qAddBias args) {
  await_inputs();
  int row = blockIdx.x, column = 8 * (blockIdx.y * kThreads + threadIdx.x);
  if (column >= args.out.width) return;
  auto biased = [&](int first) {
    FloatX8 sums = load(row_of(args.sums, row) + first), bias = load(args.bias + first);
#pragma unroll
    for (int i = 0; i < 8; i++) sums[i] += bias[i];
    return pack(sums);
  };
  bf16* out = row_of(args.out, row) + column;
  if (!is_gated(args.epilogue)) return store(out, biased(column));
  store(out, glu(args.epilogue, biased(2 * column), biased(2 * column + S1Q_GATE_RUN)));
}

bool splits_sums(const cublasLtMatmulAlgo_t& algorithm) {
  int32_t splits = 0;
  check(cublasLtMatmulAlgoConfigGetAttribute(&algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM, &splits, sizeof splits,
                                             nullptr));
  return splits != 0 && splits != 1;
}

void add_blas_candidates(const Context& context, const S1qProduct& product, S1qCandidates& list) {
  Problem problem(product);
  cublasLtMatmulPreferenceOpaque_t preference;
  uint32_t no_reduction = CUBLASLT_REDUCTION_SCHEME_NONE;
  check(cublasLtMatmulPreferenceInit(&preference));
  check(cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &no_reduction,
                                             sizeof no_reduction));
  check(cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &kWorkspaceBytes,
                                             sizeof kWorkspaceBytes));
  cublasLtMatmulHeuristicResult_t results[S1Q_MAX_CANDIDATES - kTilingsBesideBlas];
  int found = 0;
  cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(context.blas, &problem.operation, &problem.weights, &problem.in, &problem.out,
                                     &problem.out, &preference, std::size(results), results, &found);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return;  // it has none
  check(status);
  for (int i = 0; i < found; i++) {
    if (results[i].state != CUBLAS_STATUS_SUCCESS || splits_sums(results[i].algo)) continue;
    S1qAlgorithm& candidate = list.candidates[list.count++] = {};
    memcpy(candidate.blas, &results[i].algo, sizeof candidate.blas);
  }
}

}  // namespace

S1Q_ENTRY(product, S1qProduct) {
  if (args.algorithm.tiling.rows) return launch_tiled_product(context, args);
  Problem problem(args);
  cublasLtMatmulAlgo_t algorithm;
  static_assert(sizeof algorithm == sizeof args.algorithm.blas);
  memcpy(&algorithm, args.algorithm.blas, sizeof algorithm);
  float one = 1, zero = 0;
  check(cublasLtMatmul(context.blas, &problem.operation, &one, problem.weights_data, &problem.weights, problem.in_data,
                       &problem.in, &zero, problem.destination, &problem.out, problem.destination, &problem.out,
                       &algorithm, context.workspace, kWorkspaceBytes, context.stream));
  if (bool fp8 = args.fp8_weights.codes; fp8 || is_gated(args.epilogue) || args.epilogue == S1Q_GELU_ERF) {
    launch(context, fp8 ? finish_fp8 : finish, {dim3(args.rows, ceil_div(args.out.width, 8 * kThreads)), kThreads},
           args);
  }
}

S1Q_ENTRY(add_bias, S1qAddBias) {
  launch(context, add_bias, {dim3(args.rows, ceil_div(args.out.width, 8 * kThreads)), kThreads}, args);
}

// Lists the algorithms worth timing, cuBLASLt's favourite first.
S1Q_ENTRY(product_candidates, S1qCandidates) {
  args.count = 0;
  bool only_ours = args.product.fp8_weights.codes || args.product.beside;
  if (context.hopper && (only_ours || args.product.rows <= S1Q_SHORT_ROWS)) {
    add_tilings(context, args, kTilingsAlone);
    if (only_ours || args.count > 0) return;
  }
  add_blas_candidates(context, args.product, args);
  // For a thin and deep product in FP8, cuBLASLt may offer no whole sum. A large one's algorithms serve too.
  if (args.count == 0 && args.product.fp8_weights.codes) {
    S1qProduct large = args.product;
    large.rows = large.outputs = large.out.stride = 8192;
    add_blas_candidates(context, large, args);
  }
  if (context.hopper) add_tilings(context, args, kTilingsBesideBlas);
}
