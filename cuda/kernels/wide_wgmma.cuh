// wgmma at every width that a product's tile may have, for FP8 and for bf16. Either type takes
// 32 bytes of depth at a time.
#pragma once

#include "tiles.cuh"

// accumulator (+)= a·bᵀ, for 64 rows of a and 4·Pairs rows of b.
template <bool Fp8, int Pairs>
DEVICE void wide_wgmma(float2 (&accumulator)[Pairs], uint64_t a, uint64_t b, int add);

// After a wait that covers its products, this lets an accumulator be read.
template <int Pairs>
DEVICE void settle_wide(float2 (&accumulator)[Pairs]) {
#pragma unroll
  for (float2& pair : accumulator) asm volatile("" : "+f"(pair.x), "+f"(pair.y)::"memory");
}

// A run of eight columns in bf16: this lane's pair in its upper row, and in its lower.
DEVICE uint2 round_run(const float2* accumulator, int run) {
  float2 upper = accumulator[2 * run], lower = accumulator[2 * run + 1];
  return {pack(upper.x, upper.y), pack(lower.x, lower.y)};
}

// An instruction names each of its registers, so the lists for each width extend the last one's.
#define S1Q_NAMES_16 "%3,%4,%5,%6,%7,%8,%9,%10"
#define S1Q_NAMES_24 S1Q_NAMES_16 ",%11,%12,%13,%14"
#define S1Q_NAMES_32 S1Q_NAMES_24 ",%15,%16,%17,%18"
#define S1Q_NAMES_40 S1Q_NAMES_32 ",%19,%20,%21,%22"
#define S1Q_NAMES_48 S1Q_NAMES_32 ",%19,%20,%21,%22,%23,%24,%25,%26"
#define S1Q_NAMES_64 S1Q_NAMES_48 ",%27,%28,%29,%30,%31,%32,%33,%34"
#define S1Q_NAMES_80 S1Q_NAMES_64 ",%35,%36,%37,%38,%39,%40,%41,%42"
#define S1Q_NAMES_96 S1Q_NAMES_80 ",%43,%44,%45,%46,%47,%48,%49,%50"
#define S1Q_NAMES_112 S1Q_NAMES_96 ",%51,%52,%53,%54,%55,%56,%57,%58"
#define S1Q_NAMES_128 S1Q_NAMES_112 ",%59,%60,%61,%62,%63,%64,%65,%66"
#define S1Q_NAMES_144 S1Q_NAMES_128 ",%67,%68,%69,%70,%71,%72,%73,%74"
#define S1Q_NAMES_160 S1Q_NAMES_144 ",%75,%76,%77,%78,%79,%80,%81,%82"
#define S1Q_NAMES_176 S1Q_NAMES_160 ",%83,%84,%85,%86,%87,%88,%89,%90"
#define S1Q_NAMES_192 S1Q_NAMES_176 ",%91,%92,%93,%94,%95,%96,%97,%98"
#define S1Q_NAMES_208 S1Q_NAMES_192 ",%99,%100,%101,%102,%103,%104,%105,%106"
#define S1Q_NAMES_224 S1Q_NAMES_208 ",%107,%108,%109,%110,%111,%112,%113,%114"
#define S1Q_NAMES_240 S1Q_NAMES_224 ",%115,%116,%117,%118,%119,%120,%121,%122"
#define S1Q_NAMES_256 S1Q_NAMES_240 ",%123,%124,%125,%126,%127,%128,%129,%130"
#define S1Q_TWO_PAIRS(p, i) "+f"(p[i].x), "+f"(p[i].y), "+f"(p[i + 1].x), "+f"(p[i + 1].y)
#define S1Q_PAIRS_16(p) S1Q_FOUR_PAIRS(p, 0)
#define S1Q_PAIRS_24(p) S1Q_PAIRS_16(p), S1Q_TWO_PAIRS(p, 4)
#define S1Q_PAIRS_32(p) S1Q_PAIRS_16(p), S1Q_FOUR_PAIRS(p, 4)
#define S1Q_PAIRS_40(p) S1Q_PAIRS_32(p), S1Q_TWO_PAIRS(p, 8)
#define S1Q_PAIRS_48(p) S1Q_PAIRS_32(p), S1Q_FOUR_PAIRS(p, 8)
#define S1Q_PAIRS_64(p) S1Q_PAIRS_48(p), S1Q_FOUR_PAIRS(p, 12)
#define S1Q_PAIRS_80(p) S1Q_PAIRS_64(p), S1Q_FOUR_PAIRS(p, 16)
#define S1Q_PAIRS_96(p) S1Q_PAIRS_80(p), S1Q_FOUR_PAIRS(p, 20)
#define S1Q_PAIRS_112(p) S1Q_PAIRS_96(p), S1Q_FOUR_PAIRS(p, 24)
#define S1Q_PAIRS_128(p) S1Q_PAIRS_112(p), S1Q_FOUR_PAIRS(p, 28)
#define S1Q_PAIRS_144(p) S1Q_PAIRS_128(p), S1Q_FOUR_PAIRS(p, 32)
#define S1Q_PAIRS_160(p) S1Q_PAIRS_144(p), S1Q_FOUR_PAIRS(p, 36)
#define S1Q_PAIRS_176(p) S1Q_PAIRS_160(p), S1Q_FOUR_PAIRS(p, 40)
#define S1Q_PAIRS_192(p) S1Q_PAIRS_176(p), S1Q_FOUR_PAIRS(p, 44)
#define S1Q_PAIRS_208(p) S1Q_PAIRS_192(p), S1Q_FOUR_PAIRS(p, 48)
#define S1Q_PAIRS_224(p) S1Q_PAIRS_208(p), S1Q_FOUR_PAIRS(p, 52)
#define S1Q_PAIRS_240(p) S1Q_PAIRS_224(p), S1Q_FOUR_PAIRS(p, 56)
#define S1Q_PAIRS_256(p) S1Q_PAIRS_240(p), S1Q_FOUR_PAIRS(p, 60)

// a, b and add count as outputs only so that their numbers come first.
#define S1Q_WGMMA(fp8, width, types, layouts)                                                                \
  template <>                                                                                                \
  DEVICE void wide_wgmma<fp8>(float2(&accumulator)[width / 4], uint64_t a, uint64_t b, int add) {            \
    if constexpr (kHopperTarget) {                                                                           \
      asm volatile("{.reg .pred add; setp.ne.b32 add, %2, 0; wgmma.mma_async.sync.aligned.m64n" #width types \
                   " {" S1Q_NAMES_##width "}, %0, %1, add, 1, 1" layouts ";}"                                \
                   : "+l"(a), "+l"(b), "+r"(add), S1Q_PAIRS_##width(accumulator));                           \
    }                                                                                                        \
  }
#define S1Q_WIDTH(width) \
  S1Q_WGMMA(true, width, "k32.f32.e4m3.e4m3", "") S1Q_WGMMA(false, width, "k16.f32.bf16.bf16", ", 0, 0")

// clang-format off
S1Q_WIDTH(24) S1Q_WIDTH(40) S1Q_WIDTH(48) S1Q_WIDTH(64) S1Q_WIDTH(80) S1Q_WIDTH(96)
S1Q_WIDTH(128) S1Q_WIDTH(144) S1Q_WIDTH(160) S1Q_WIDTH(192) S1Q_WIDTH(256)
    // clang-format on
