// Tensor-core products of 64×64 tiles by a group of four warps.
//
// wgmma (Hopper) and mma.sync (sm_80 and later) lay out their registers alike, so a kernel is
// written once against Tensor<Hopper>. Tiles have the same swizzled layout in device memory as
// in shared memory, which makes each load one linear copy.
#pragma once

#include "values.cuh"

// Hopper kernels are instantiated for every target, and are empty except on sm_90a.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool kHopperTarget = true;
#else
constexpr bool kHopperTarget = false;
#endif

constexpr int kTile = 64;
constexpr int kGroupThreads = 128;
// What a block may have on the cards with the least shared memory: sm_86, sm_89 and sm_120.
constexpr size_t kPortableSharedBytes = 99 << 10;

struct alignas(1024) Tile {
  bf16 values[kTile * kTile];

  // The 128-byte swizzle: a row's 16-byte pieces are permuted by the row's low three bits.
  DEVICE static int offset(int row, int column) { return row * kTile + (column ^ (row % 8 * 8)); }
  DEVICE bf16* at(int row, int column) { return values + offset(row, column); }
  DEVICE const bf16* at(int row, int column) const { return values + offset(row, column); }
};

// An element of a matrix that is several tiles wide.
DEVICE bf16* tiled_at(Tile* tiles, int row, int column) { return tiles[column / kTile].at(row, column % kTile); }

template <class Layout>
DEVICE Layout& shared_memory() {
  extern __shared__ __align__(1024) char shared_bytes[];
  return *reinterpret_cast<Layout*>(shared_bytes);
}

DEVICE uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// The shuffle tells the compiler that the whole warp agrees.
DEVICE int group_index() { return __shfl_sync(kAllLanes, threadIdx.x / kGroupThreads, 0); }
DEVICE int group_thread() { return threadIdx.x % kGroupThreads; }
DEVICE int group_warp() { return group_thread() / 32; }
DEVICE void sync_group() { asm volatile("bar.sync %0, 128;" ::"r"(1 + threadIdx.x / kGroupThreads) : "memory"); }

// A thread holds 16 pairs of a tile. Pair p is at (pair_row(p), pair_column(p)) and the next column.
constexpr int kPairs = 16;
DEVICE int pair_row(int pair) { return 16 * group_warp() + lane() / 4 + 8 * (pair % 2); }
DEVICE int pair_column(int pair) { return 8 * (pair / 2) + 2 * (lane() % 4); }

// A product's result in fp32, 64 rows by so many columns, spread over the group's registers.
template <int Columns>
struct AccumulatorOf {
  float2 pairs[Columns / 4];
};
using Accumulator = AccumulatorOf<kTile>;

template <int Columns>
DEVICE void scale_rows(AccumulatorOf<Columns>& accumulator, const float (&factor)[2]) {
#pragma unroll
  for (int p = 0; p < Columns / 4; p++)
    accumulator.pairs[p] = {accumulator.pairs[p].x * factor[p % 2], accumulator.pairs[p].y * factor[p % 2]};
}

// A thread's share of a factor for each of a tile's columns.
struct ColumnFactors {
  float2 pairs[kPairs / 2];

  DEVICE ColumnFactors(const float* all) {
#pragma unroll
    for (int i = 0; i < kPairs / 2; i++) pairs[i] = *reinterpret_cast<const float2*>(all + pair_column(2 * i));
  }
  DEVICE float2 of(int pair) const { return pairs[pair / 2]; }
};

DEVICE void scale_columns(Accumulator& accumulator, const ColumnFactors& factors) {
#pragma unroll
  for (int p = 0; p < kPairs; p++)
    accumulator.pairs[p] = {accumulator.pairs[p].x * factors.of(p).x, accumulator.pairs[p].y * factors.of(p).y};
}

// A product's left operand in bf16, 64×64 and spread in the same way, so that one product feeds the next.
struct Fragment {
  uint32_t pairs[kPairs];
};

// Rounds one tile's width of an accumulator. Columns past its end are zero.
template <int Columns>
DEVICE Fragment to_fragment(const AccumulatorOf<Columns>& accumulator, int part = 0) {
  Fragment fragment = {};
#pragma unroll
  for (int p = 0; p < kPairs; p++) {
    if (int from = part * kPairs + p; from < Columns / 4)
      fragment.pairs[p] = pack(accumulator.pairs[from].x, accumulator.pairs[from].y);
  }
  return fragment;
}

// Loads a 16×16 square as four 8×8 matrices, going down first or else across first.
template <bool Transpose, bool DownFirst>
DEVICE void load_square(uint32_t* to, const Tile& tile, int row, int column) {
  int second = lane() / 8 % 2 * 8, third = lane() / 16 * 8;
  uint32_t from =
      shared_address(tile.at(row + lane() % 8 + (DownFirst ? second : third), column + (DownFirst ? third : second)));
  if constexpr (Transpose) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(from)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(from)
                 : "memory");
  }
}

template <bool Transpose>
DEVICE Fragment load_fragment(const Tile& tile, int depth = kTile) {
  Fragment fragment;
#pragma unroll
  for (int step = 0; step < depth / 16; step++) {
    int own = 16 * group_warp(), along = 16 * step;
    load_square<Transpose, !Transpose>(fragment.pairs + 4 * step, tile, Transpose ? along : own,
                                       Transpose ? own : along);
  }
  return fragment;
}

DEVICE void mma_16x8x16(float2* accumulator, const uint32_t* a, const uint32_t* b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(accumulator[0].x), "+f"(accumulator[0].y), "+f"(accumulator[1].x), "+f"(accumulator[1].y)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// Products are issued between begin() and commit(). Their accumulators may be touched only after a
// wait() that covers them and a settle().
template <bool Hopper>
struct Tensor;

template <>
struct Tensor<false> {
  DEVICE static void publish_stores() {}
  DEVICE static void begin() {}
  DEVICE static void commit() {}
  template <int Pending>
  DEVICE static void wait() {}
  template <int Columns>
  DEVICE static void settle(AccumulatorOf<Columns>&) {}

  // Each warp writes its own 16 rows.
  DEVICE static void store(Tile& tile, const Fragment& fragment) {
#pragma unroll
    for (int p = 0; p < kPairs; p++)
      *reinterpret_cast<uint32_t*>(tile.at(pair_row(p), pair_column(p))) = fragment.pairs[p];
  }

  // accumulator (+)= a·bᵀ, over the first columns of both
  DEVICE static void times_transposed(Accumulator& accumulator, const Fragment& a, const Tile& b, bool add,
                                      int depth = kTile) {
    if (!add) accumulator = {};
    product<false>(accumulator, a, &b, depth);
  }
  DEVICE static void times_transposed(Accumulator& accumulator, const Tile& a, const Tile& b, bool add,
                                      int depth = kTile) {
    times_transposed(accumulator, load_fragment<false>(a, depth), b, add, depth);
  }
  // accumulator += a·b, where b is as many tiles as the accumulator is wide
  template <int Columns>
  DEVICE static void add_times(AccumulatorOf<Columns>& accumulator, const Fragment& a, const Tile* b) {
    product<true>(accumulator, a, b, kTile);
  }

 private:
  template <bool SumOverRows, int Columns>
  DEVICE static void product(AccumulatorOf<Columns>& accumulator, const Fragment& a, const Tile* b, int depth) {
#pragma unroll
    for (int step = 0; step < depth / 16; step++) {
#pragma unroll
      for (int part = 0; part < Columns / 16; part++) {
        uint32_t square[4];
        load_square<SumOverRows, SumOverRows>(square, b[part / 4], 16 * (SumOverRows ? step : part),
                                              16 * (SumOverRows ? part % 4 : step));
        mma_16x8x16(accumulator.pairs + 4 * part, a.pairs + 4 * step, square);
        mma_16x8x16(accumulator.pairs + 4 * part + 2, a.pairs + 4 * step, square + 2);
      }
    }
  }
};

#define S1Q_FOUR_PAIRS(p, i)                                                                          \
  "+f"(p[i].x), "+f"(p[i].y), "+f"(p[i + 1].x), "+f"(p[i + 1].y), "+f"(p[i + 2].x), "+f"(p[i + 2].y), \
      "+f"(p[i + 3].x), "+f"(p[i + 3].y)
#define S1Q_SIXTEEN_PAIRS(p, i) \
  S1Q_FOUR_PAIRS(p, i), S1Q_FOUR_PAIRS(p, i + 4), S1Q_FOUR_PAIRS(p, i + 8), S1Q_FOUR_PAIRS(p, i + 12)
#define S1Q_FIRST_32_OPERANDS                                                                                          \
  "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30," \
  "%31"
#define S1Q_SECOND_32_OPERANDS                                                                                        \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59," \
  "%60,%61,%62,%63"
#define S1Q_NEXT_64_OPERANDS                                                                                          \
  ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91," \
  "%92,%93,%94,%95,%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113,%114,%115,"  \
  "%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"

template <>
struct Tensor<true> {
  // Makes this thread's stores to shared memory visible to wgmma, after the next barrier.
  DEVICE static void publish_stores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
  DEVICE static void begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
  DEVICE static void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
  template <int Pending>
  DEVICE static void wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  }
  template <int Columns>
  DEVICE static void settle(AccumulatorOf<Columns>& accumulator) {
#pragma unroll
    for (int p = 0; p < Columns / 4; p += 4) asm volatile("" : S1Q_FOUR_PAIRS(accumulator.pairs, p)::"memory");
  }

  DEVICE static void store(Tile& tile, const Fragment& fragment) {
#pragma unroll
    for (int p = 0; p < kPairs; p += 4) {
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(
                       shared_address(tile.at(16 * group_warp() + lane() % 16, 4 * p + lane() / 16 * 8))),
                   "r"(fragment.pairs[p]), "r"(fragment.pairs[p + 1]), "r"(fragment.pairs[p + 2]),
                   "r"(fragment.pairs[p + 3])
                   : "memory");
    }
  }

  // Swizzled rows of 128 bytes, in runs of eight that are 1,024 bytes apart, and continued in the next
  // tile. The address counts in units of 16 bytes, so 16 columns on is +2 and 16 rows on is +128.
  DEVICE static uint64_t describe(const void* rows) {
    return uint64_t(1) << 62 | uint64_t(1024 / 16) << 32 | uint64_t(sizeof(Tile) / 16) << 16 |
           (shared_address(rows) & 0x3ffff) / 16;
  }

  DEVICE static void times_transposed(Accumulator& accumulator, const Fragment& a, const Tile& b, bool add,
                                      int depth = kTile) {
#pragma unroll
    for (int step = 0; step < depth / 16; step++) {
      const uint32_t* left = a.pairs + 4 * step;
      asm volatile(
          "{.reg .pred add; setp.ne.b32 add, %37, 0;\n"
          "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" S1Q_FIRST_32_OPERANDS
          "}, {%32,%33,%34,%35}, %36, add, 1, 1, 0;}"
          : S1Q_SIXTEEN_PAIRS(accumulator.pairs, 0)
          : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(describe(&b) + 2 * step),
            "r"(int(add || step > 0)));
    }
  }

  DEVICE static void times_transposed(Accumulator& accumulator, const Tile& a, const Tile& b, bool add,
                                      int depth = kTile) {
#pragma unroll
    for (int step = 0; step < depth / 16; step++) {
      asm volatile(
          "{.reg .pred add; setp.ne.b32 add, %34, 0;\n"
          "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" S1Q_FIRST_32_OPERANDS
          "}, %32, %33, add, 1, 1, 0, 0;}"
          : S1Q_SIXTEEN_PAIRS(accumulator.pairs, 0)
          : "l"(describe(&a) + 2 * step), "l"(describe(&b) + 2 * step), "r"(int(add || step > 0)));
    }
  }

  template <int Columns>
  DEVICE static void add_times(AccumulatorOf<Columns>& accumulator, const Fragment& a, const Tile* b) {
#pragma unroll
    for (int step = 0; step < 4; step++) add_step(accumulator, a.pairs + 4 * step, describe(b) + 128 * step);
  }

 private:
  // One instruction for each width, which differ only in how many registers they name.
#define S1Q_ADD_STEP(columns, sums, others, ...)                                                                      \
  DEVICE static void add_step(AccumulatorOf<columns>& accumulator, const uint32_t* a, uint64_t b) {                   \
    float2* p = accumulator.pairs;                                                                                    \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32.bf16.bf16 {" sums "}, " others ", 1, 1, 1, 1;" \
                 : __VA_ARGS__                                                                                        \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));                                               \
  }
  S1Q_ADD_STEP(64, S1Q_FIRST_32_OPERANDS, "{%32,%33,%34,%35}, %36", S1Q_SIXTEEN_PAIRS(p, 0))
  S1Q_ADD_STEP(80, S1Q_FIRST_32_OPERANDS ",%32,%33,%34,%35,%36,%37,%38,%39", "{%40,%41,%42,%43}, %44",
               S1Q_SIXTEEN_PAIRS(p, 0), S1Q_FOUR_PAIRS(p, 16))
  S1Q_ADD_STEP(128, S1Q_FIRST_32_OPERANDS S1Q_SECOND_32_OPERANDS, "{%64,%65,%66,%67}, %68", S1Q_SIXTEEN_PAIRS(p, 0),
               S1Q_SIXTEEN_PAIRS(p, 16))
  S1Q_ADD_STEP(256, S1Q_FIRST_32_OPERANDS S1Q_SECOND_32_OPERANDS S1Q_NEXT_64_OPERANDS, "{%128,%129,%130,%131}, %132",
               S1Q_SIXTEEN_PAIRS(p, 0), S1Q_SIXTEEN_PAIRS(p, 16), S1Q_SIXTEEN_PAIRS(p, 32), S1Q_SIXTEEN_PAIRS(p, 48))
};

// A whole group changes its number of registers a thread.
template <int Count>
DEVICE void give_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count>
DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Groups>
constexpr int kGroupRegisters = Groups == 2 ? 232 : Groups == 3 ? 160 : 112;

// The group that only loads gives its registers to the Groups that compute.
template <int Groups>
struct Registers {
  static_assert(Groups >= 2 && Groups <= 4);
  DEVICE static void give() { give_registers<Groups == 2 ? 40 : 32>(); }
  DEVICE static void take() { take_registers<kGroupRegisters<Groups>>(); }
};
