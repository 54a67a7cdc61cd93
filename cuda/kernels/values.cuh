// Arithmetic, and 16-byte loads and stores, shared by all kernels.
#pragma once

#include "host.cuh"

#define DEVICE __device__ __forceinline__

constexpr unsigned kAllLanes = 0xffffffff;
constexpr float kLog2E = 1.4426950408889634f;

// Lets the next kernel begin its own set-up.
DEVICE void release_next() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Waits for the kernel before this one. Until then a kernel may read weights and the batch, and write nothing.
DEVICE void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  release_next();
}

// For a small kernel between two products. With few rows, the second then loads weights while the first ends.
// With more, those loads would slow the small kernel by more than they save.
DEVICE void await_inputs_between_products(int rows) {
  if (rows <= S1Q_SHORT_ROWS) release_next();
  await_inputs();
}

DEVICE int lane() { return threadIdx.x % 32; }

DEVICE bf16* row_of(const S1qRows& rows, int row) { return rows.data + int64_t(row) * rows.stride; }

DEVICE uint32_t pack(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
DEVICE float low(uint32_t pair) { return __uint_as_float(pair << 16); }
DEVICE float high(uint32_t pair) { return __uint_as_float(pair & 0xffff0000); }

// Eight neighbouring values in fp32: what one 16-byte load of bf16 holds.
struct FloatX8 {
  float values[8];
  DEVICE float& operator[](int i) { return values[i]; }
  DEVICE float operator[](int i) const { return values[i]; }
};

DEVICE FloatX8 unpack(uint4 raw) {
  return {{low(raw.x), high(raw.x), low(raw.y), high(raw.y), low(raw.z), high(raw.z), low(raw.w), high(raw.w)}};
}
DEVICE uint4 pack(const FloatX8& e) { return {pack(e[0], e[1]), pack(e[2], e[3]), pack(e[4], e[5]), pack(e[6], e[7])}; }

DEVICE uint4 load_raw(const bf16* from) { return *reinterpret_cast<const uint4*>(from); }
DEVICE FloatX8 load(const bf16* from) { return unpack(load_raw(from)); }
DEVICE FloatX8 load(const float* from) {
  float4 a = reinterpret_cast<const float4*>(from)[0], b = reinterpret_cast<const float4*>(from)[1];
  return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
}
DEVICE void store(bf16* to, uint4 raw) { *reinterpret_cast<uint4*>(to) = raw; }
DEVICE void store(bf16* to, const FloatX8& values) { store(to, pack(values)); }

// Unlike an if, this never becomes a branch, so the work for several stores can overlap.
DEVICE void store_if(bool wanted, bf16* to, uint4 raw) {
  asm volatile("{.reg .pred wanted; setp.ne.b32 wanted, %0, 0; @wanted st.global.v4.b32 [%1], {%2,%3,%4,%5};}" ::"r"(
                   int(wanted)),
               "l"(to), "r"(raw.x), "r"(raw.y), "r"(raw.z), "r"(raw.w)
               : "memory");
}

// Starts to fetch the 128 bytes around an address into L2.
DEVICE void prefetch_line(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

DEVICE float sum_of_squares(const FloatX8& e) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 8; i++) sum = fmaf(e[i], e[i], sum);
  return sum;
}

// Sums over each aligned run of lanes, in an order that never changes.
template <int Lanes>
DEVICE float lane_sum(float value) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float fast_rsqrt(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float sigmoid(float x) {
  float denominator = 1 + fast_exp2(-kLog2E * x);
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(denominator));
  return denominator;
}

DEVICE float silu(float x) { return x * sigmoid(x); }

// x·σ(x) = h + h·tanh(h) for h = x/2, in half the instructions. It is off by at most |x| / 4096.
DEVICE float quick_silu(float x) {
  float half = 0.5f * x, tanh;
  asm("tanh.approx.f32 %0, %1;" : "=f"(tanh) : "f"(half));
  return fmaf(half, tanh, half);
}

// ½(1 + tanh u) = σ(2u)
DEVICE float gelu_tanh(float x) {
  constexpr float kTwiceRootTwoOverPi = 1.5957691216057308f;
  return x * sigmoid(kTwiceRootTwoOverPi * x * fmaf(0.044715f * x, x, 1));
}

__host__ __device__ constexpr bool is_gated(int epilogue) { return epilogue >= S1Q_SWIGLU; }

// Takes rounded pairs, so that the fused and the unfused product give the same bits.
template <int Epilogue>
DEVICE uint32_t glu(uint32_t gate, uint32_t up) {
  auto activate = [](float x) { return Epilogue == S1Q_GEGLU ? gelu_tanh(x) : silu(x); };
  return pack(activate(low(gate)) * low(up), activate(high(gate)) * high(up));
}
template <int Epilogue>
DEVICE uint4 glu(uint4 gate, uint4 up) {
  return {glu<Epilogue>(gate.x, up.x), glu<Epilogue>(gate.y, up.y), glu<Epilogue>(gate.z, up.z),
          glu<Epilogue>(gate.w, up.w)};
}
DEVICE uint4 glu(int epilogue, uint4 gate, uint4 up) {
  return epilogue == S1Q_GEGLU ? glu<S1Q_GEGLU>(gate, up) : glu<S1Q_SWIGLU>(gate, up);
}
