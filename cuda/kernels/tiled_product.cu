// The tiles that tiled_kernel.cuh is compiled for, and which of them suit a product.
#include <vector>

#include "tiled_kernel.cuh"
#include "tiled_product.cuh"

namespace {

template <class T, bool Adapted>
__global__ __launch_bounds__(T::kThreads, 1) void tiled_product(const __grid_constant__ TiledWork work) {
  if constexpr (kHopperTarget) multiply_tiles<T, Adapted>(work);
}

int depth_bytes(const S1qProduct& args) { return args.weights.width * (args.fp8_weights.codes ? 1 : sizeof(bf16)); }

struct Kernel {
  bool fp8, gated;
  int rows, width, chunk, boxes, threads;
  size_t shared_bytes;
  void (*plain)(TiledWork), (*adapted)(TiledWork);

  bool computes(const S1qProduct& args) const {
    return fp8 == bool(args.fp8_weights.codes) && !args.bias && (boxes == 1 || depth_bytes(args) % kBoxBytes == 0) &&
           (gated ? is_gated(args.epilogue) : args.epilogue == S1Q_IDENTITY);
  }

  int row_patches(const S1qProduct& args, const S1qTiling& tiling) const {
    return ceil_div(args.rows, rows * tiling.down);
  }

  Launch shape(const S1qProduct& args, const S1qTiling& tiling) const {
    int patches = row_patches(args, tiling) * ceil_div(args.outputs, width * tiling.across);
    return {dim3(tiling.down * tiling.across, patches), threads, shared_bytes};
  }
};

// Adds a tile in both precisions. Tiled says what the numbers are.
template <bool Gated, int... Numbers>
void add_tile(std::vector<Kernel>& kernels) {
  auto add = [&](auto fp8) {
    using T = Tiled<fp8, Gated, Numbers...>;
    kernels.push_back({fp8, Gated, T::kRows, T::kWidth, T::kChunk, T::kBoxes, T::kThreads, sizeof(T),
                       tiled_product<T, false>, tiled_product<T, Gated>});
  };
  add(std::false_type());
  add(std::true_type());
}

// Between them, these keep nearly every processor busy at each of the 4B's sizes, and SmolLM2's.
const std::vector<Kernel> kKernels = [] {
  constexpr bool kPlain = false, kGated = true;
  std::vector<Kernel> all;
  add_tile<kPlain, 32, 24, 24, 1, 4>(all);
  add_tile<kPlain, 32, 40, 40, 1, 4>(all);
  add_tile<kPlain, 32, 96, 32, 3, 2>(all);
  add_tile<kPlain, 32, 128, 64, 2, 2>(all);
  add_tile<kPlain, 64, 24, 24, 1, 4>(all);
  add_tile<kPlain, 64, 48, 16, 3, 2>(all);
  add_tile<kPlain, 64, 64, 64, 1>(all);
  add_tile<kPlain, 64, 80, 40, 1, 2>(all);
  add_tile<kPlain, 64, 96, 32, 3, 2>(all);
  add_tile<kPlain, 64, 128, 64, 2, 2>(all);
  add_tile<kPlain, 128, 64, 64, 1, 2>(all);
  add_tile<kPlain, 128, 80, 40, 1, 2>(all);
  add_tile<kPlain, 128, 96, 32, 3>(all);
  add_tile<kPlain, 128, 128, 64, 2>(all);
  add_tile<kPlain, 128, 160, 32, 5>(all);
  add_tile<kPlain, 128, 192, 64, 3>(all);
  add_tile<kPlain, 128, 256, 64, 2>(all);
  add_tile<kPlain, 192, 96, 32, 3>(all);
  add_tile<kPlain, 192, 160, 32, 3>(all);
  add_tile<kPlain, 192, 192, 64, 1>(all);
  add_tile<kPlain, 256, 160, 32, 2>(all);
  add_tile<kGated, 32, 144, 72, 1, 2>(all);
  add_tile<kGated, 64, 144, 72, 1, 2>(all);
  add_tile<kGated, 128, 144, 72, 1>(all);
  add_tile<kGated, 192, 144, 72, 1>(all);
  add_tile<kGated, 256, 144, 72, 1>(all);
  add_tile<kGated, 128, 192, 32, 3>(all);
  add_tile<kGated, 128, 256, 64, 2>(all);
  return all;
}();

// Blocks down and across.
constexpr int2 kClusters[] = {{1, 1}, {2, 1}, {1, 2}, {1, 4}, {2, 2}};

// What runs beside another product must fit the few processors that it leaves, wherever they are.
bool fits_beside(const S1qTiling& tiling) {
  return tiling.rows == kTile && tiling.width == kTile && tiling.down * tiling.across == 1;
}

// A short product is bound by memory before it has every processor, and the delta rule's kernels start
// microseconds sooner on those that it leaves. Timing the product alone would not show that.
bool leaves_room(const Context& context, const Kernel& kernel, const S1qProduct& args, const S1qTiling& tiling) {
  dim3 grid = resident_shape(kernel.plain, kernel.shape(args, tiling)).grid;
  return args.rows > kShortRows || kernel.gated || 8 * int(grid.x * grid.y) <= 7 * context.processors;
}

// Roughly, in cycles. For each 128 bytes of depth a tile waits for the slowest of its tensor cores,
// its processor's loads and its share of L2's. The others still count, since they all draw power.
double estimate(const Kernel& kernel, const S1qProduct& args, const S1qTiling& tiling) {
  Launch shape = kernel.shape(args, tiling);
  double products = std::max(tiling.rows, kTile) * std::max(tiling.width, 48) / 32.0, loads = 2.0 * (tiling.rows + tiling.width);
  double reads = 2.8 * (tiling.rows / tiling.across + tiling.width / tiling.down);
  double step = std::max({products, loads, reads}) + 0.1 * (products + loads + reads), epilogue = 2 * products + 500;
  return ceil_div(shape.grid.y, resident_clusters(kernel.plain, shape)) *
         (depth_bytes(args) / kBoxBytes * step + epilogue);
}

}  // namespace

void add_tilings(const Context& context, S1qCandidates& list, size_t most) {
  const S1qProduct& args = list.product;
  std::vector<std::pair<double, S1qTiling>> all;
  for (const Kernel& kernel : kKernels) {
    for (auto [down, across] : kClusters) {
      S1qTiling tiling{kernel.rows, kernel.width, down, across};
      if (kernel.computes(args) && (args.beside ? fits_beside(tiling) : leaves_room(context, kernel, args, tiling)))
        all.emplace_back(estimate(kernel, args, tiling), tiling);
    }
  }
  std::stable_sort(all.begin(), all.end(), [](auto& a, auto& b) { return a.first < b.first; });
  for (size_t i = 0; i < std::min(all.size(), most) && all[i].first < 1.4 * all[0].first; i++)
    list.candidates[list.count++] = {{}, all[i].second};
}

void launch_tiled_product(const Context& context, const S1qProduct& args) {
  const S1qTiling& tiling = args.algorithm.tiling;
  auto kernel = std::find_if(kKernels.begin(), kKernels.end(), [&](const Kernel& kernel) {
    return kernel.computes(args) && kernel.rows == tiling.rows && kernel.width == tiling.width;
  });
  // A saved choice comes from a file, and a cluster of another shape could wait for ever.
  auto listed = [&](int2 cluster) { return cluster.x == tiling.down && cluster.y == tiling.across; };
  if (kernel == kKernels.end() || std::none_of(std::begin(kClusters), std::end(kClusters), listed))
    fail("no tiled product has that tile");
  bool fp8 = kernel->fp8;
  ByteRows in = fp8 ? bytes_of(args.fp8_in, args.rows) : bytes_of(args.in, args.rows);
  ByteRows weights = fp8 ? bytes_of(args.fp8_weights, args.outputs) : bytes_of(args.weights, args.outputs);
  Launch shape = kernel->shape(args, tiling);
  TiledWork work{map_boxes(in, tiling.rows, kBoxBytes, kernel->boxes),
                 map_boxes(weights, tiling.width, kBoxBytes, kernel->boxes),
                 map_boxes(bytes_of(args.out, args.rows), 16, kernel->chunk * sizeof(bf16)),
                 args.fp8_in.scales,
                 args.fp8_weights.scales,
                 args.rows,
                 args.outputs,
                 ceil_div(weights.bytes, kernel->boxes * kBoxBytes),
                 tiling.down,
                 tiling.across,
                 kernel->row_patches(args, tiling),
                 int(shape.grid.y),
                 args.beside,
                 args.epilogue,
                 args.updates};
  launch_clusters(context, args.updates.segments ? kernel->adapted : kernel->plain, shape, work);
}
