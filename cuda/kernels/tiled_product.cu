// The tiles that tiled_kernel.cuh is compiled for, which of them suit a product, and how it is launched.
#include <optional>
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
constexpr int2 kClusters[] = {{1, 1}, {2, 1}, {1, 2}, {1, 4}, {2, 2}, {4, 2}, {2, 4}};

// One launch, which takes so many of the weights' rows.
struct Part {
  const S1qProduct* product;
  const Kernel* kernel;
  int2 cluster;
  int first_weight, weights;
  int room;  // for so many clusters at once

  int row_patches() const { return ceil_div(product->rows, kernel->rows * cluster.x); }
  int patch_width() const { return kernel->width * cluster.y; }
  int patches() const { return row_patches() * ceil_div(weights, patch_width()); }
  int rounds() const { return ceil_div(patches(), room); }
  Launch shape(int clusters) const {
    return {dim3(cluster.x * cluster.y, clusters), kernel->threads, kernel->shared_bytes};
  }
  // The patches are dealt out evenly.
  Launch shape() const { return shape(ceil_div(patches(), rounds())); }
  int processors() const { return shape().grid.x * shape().grid.y; }

  // Roughly. For each 128 bytes of depth a tile waits for the slowest of its tensor cores, its processor's
  // loads and its share of L2's. The others still count, since they all draw power.
  double cycles() const {
    int rows = kernel->rows, width = kernel->width;
    double products = std::max(rows, kTile) * std::max(width, 48) / 32.0, loads = 2.0 * (rows + width);
    double reads = 2.8 * (rows / cluster.y + width / cluster.x);
    double step = std::max({products, loads, reads}) + 0.1 * (products + loads + reads), epilogue = 2 * products + 500;
    return rounds() * (depth_bytes(*product) / kBoxBytes * step + epilogue);
  }
};

// A large cluster reads less from L2, but must lie within one group of processors, so a tenth of them may find no
// place in one. Pairs then take the rest of the weights there, beside the clusters.
struct Plan {
  Part main;
  std::optional<Part> rest;

  double cycles() const {
    constexpr int kLaterStart = 4000;
    return rest ? std::max(main.cycles(), rest->cycles() + kLaterStart) : main.cycles();
  }
};

// Smaller tiles are bound by memory, and not by L2.
bool is_large(const Kernel& kernel) { return kernel.rows > kTile; }

Plan plan_for(const Context& context, const S1qProduct& args, const Kernel& kernel, int2 cluster) {
  Part main{&args, &kernel, cluster, 0, args.outputs};
  main.room = resident_clusters(context, kernel.plain, main.shape(1));
  Plan best{main};
  if (!is_large(kernel) || cluster.x * cluster.y <= 2) return best;
  main.weights = (args.outputs - 1) / main.patch_width() * main.patch_width();
  for (; 2 * main.weights > args.outputs; main.weights -= main.patch_width()) {
    int pairs = (context.processors - main.processors()) / 2;
    for (const Kernel& other : kKernels) {
      if (pairs == 0 || !is_large(other) || !other.computes(args)) continue;
      int2 pair = other.width > other.rows ? int2{2, 1} : int2{1, 2};
      Plan split{main, Part{&args, &other, pair, main.weights, args.outputs - main.weights, pairs}};
      if (split.cycles() < best.cycles()) best = split;
    }
  }
  return best;
}

bool suits(const Context& context, const Part& part) {
  const Kernel& kernel = *part.kernel;
  int blocks = part.cluster.x * part.cluster.y;
  // What runs beside another product must fit the few processors that it leaves, wherever they are.
  if (part.product->beside) return kernel.rows == kTile && kernel.width == kTile && blocks == 1;
  if (blocks > 4 && !is_large(kernel)) return false;
  // A short product is bound by memory before it has every processor, and the delta rule's kernels start
  // microseconds sooner on those that it leaves. Timing the product alone would not show that.
  return part.product->rows > S1Q_SHORT_ROWS || kernel.gated || 8 * part.processors() <= 7 * context.processors;
}

void launch_part(const Context& context, const Part& part, bool beside) {
  const S1qProduct& args = *part.product;
  const Kernel& kernel = *part.kernel;
  ByteRows in = kernel.fp8 ? bytes_of(args.fp8_in, args.rows) : bytes_of(args.in, args.rows);
  ByteRows weights = kernel.fp8 ? bytes_of(args.fp8_weights, args.outputs) : bytes_of(args.weights, args.outputs);
  TiledWork work{map_boxes(in, kernel.rows, kBoxBytes, kernel.boxes),
                 map_boxes(weights, kernel.width, kBoxBytes, kernel.boxes),
                 map_boxes(bytes_of(args.out, args.rows), 16, kernel.chunk * sizeof(bf16)),
                 args.fp8_in.scales,
                 args.fp8_weights.scales,
                 args.rows,
                 args.outputs,
                 ceil_div(weights.bytes, kernel.boxes * kBoxBytes),
                 part.first_weight,
                 part.cluster.x,
                 part.cluster.y,
                 part.row_patches(),
                 part.patches(),
                 beside,
                 args.epilogue,
                 args.updates};
  launch_clusters(context, args.updates.segments ? kernel.adapted : kernel.plain, part.shape(), work);
}

}  // namespace

void add_tilings(const Context& context, S1qCandidates& list, size_t most) {
  std::vector<std::pair<double, S1qTiling>> all;
  for (const Kernel& kernel : kKernels) {
    if (!kernel.computes(list.product)) continue;
    for (int2 cluster : kClusters) {
      if (Plan plan = plan_for(context, list.product, kernel, cluster); suits(context, plan.main))
        all.emplace_back(plan.cycles(), S1qTiling{kernel.rows, kernel.width, cluster.x, cluster.y});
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
  Plan plan = plan_for(context, args, *kernel, {tiling.down, tiling.across});
  launch_part(context, plan.main, args.beside);
  if (plan.rest) launch_part(context, *plan.rest, true);
}
