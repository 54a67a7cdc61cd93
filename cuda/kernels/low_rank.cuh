// Separate adapters: each row x of a product y = W·x gets the update of its own adapter.
//
// An adapter's rank is cut into slots of 16. With ⌊⌉ for rounding to bf16, and B already scaled,
// each of its slots does in turn:
//
//   (1) shrink   t = ⌊A·x⌉         A is 16 × inputs
//   (2) expand   y ← ⌊y + B·t⌉     B is outputs × 16
//
// Both are mma.sync products over a band of 16 rows. The rows of a band that share an adapter are a
// segment. A warp multiplies the whole band once for each segment, and keeps that segment's rows.
// Rows never meet in a product, so a row's bits depend on nothing but itself and its adapter.
//
// Lane l holds rows l / 4 and l / 4 + 8 of a band, and ranks 4q to 4q + 3, where q = l % 4. The
// instruction calls those ranks 2q, 2q + 1, 2q + 8 and 2q + 9. A sum does not care, and a lane's
// fragment of B is then one 8-byte load.
#pragma once

#include "tiles.cuh"

constexpr int kBandRows = S1Q_BAND_ROWS;
constexpr int kSlotRank = S1Q_SLOT_RANK;

DEVICE void operator+=(float4& a, float4 b) { a = {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

// Goes through the slots that a band uses, segment by segment.
struct SlotWalk {
  int band, segment, index;  // index is the slot's place among its adapter's
  int slot = S1Q_NONE, slot_count, next_segment;
  uint32_t members;

  SlotWalk() = default;
  DEVICE SlotWalk(const S1qUpdates& updates, int band) : band(band) { enter(updates, band); }

  DEVICE bool done() const { return slot == S1Q_NONE; }
  DEVICE void advance(const S1qUpdates& updates) {
    if (++index == slot_count) return enter(updates, next_segment);
    slot = updates.segments[segment].slots[index];
  }

  // Whether the segment has this lane's upper (0) or lower (1) row.
  DEVICE bool owns(int half) const { return members >> (lane() / 4 + 8 * half) & 1; }
  DEVICE const bf16* weights(const S1qUpdates& updates) const { return updates.slots + slot * updates.slot_values; }
  // This lane's ranks of one split's share of t.
  DEVICE float4* shrunk(const S1qUpdates& updates, int part, int split, int half) const {
    int fragment = ((index * updates.bands + band) * updates.part_count + part) * updates.splits + split;
    return reinterpret_cast<float4*>(updates.shrunk) + (2 * fragment + half) * 32 + lane();
  }

 private:
  DEVICE void enter(const S1qUpdates& updates, int first) {
    index = 0;
    for (segment = first; segment != S1Q_NONE; segment = next_segment) {
      const S1qSegment& found = updates.segments[segment];
      slot = found.slots[0], slot_count = found.slot_count, next_segment = found.next, members = found.members;
      if (slot_count > 0) return;
    }
    slot = S1Q_NONE;
  }
};

// The end of (1) for neighbouring parts: adds up the splits in order, and rounds t to the left
// fragment of (2). InFlight splits are loaded at a time.
template <int Parts, int InFlight>
DEVICE void load_shrunk(uint4 (&fragments)[Parts], const S1qUpdates& updates, const SlotWalk& walk, int first_part) {
  float4 sums[2 * Parts] = {};
#pragma unroll 1
  for (int first = 0; first < updates.splits; first += InFlight) {
    float4 shares[InFlight][2 * Parts] = {};
#pragma unroll
    for (int i = 0; i < InFlight * 2 * Parts; i++) {
      int split = first + i / (2 * Parts), part = first_part + i / 2 % Parts;
      if (split < updates.splits) shares[i / (2 * Parts)][i % (2 * Parts)] = *walk.shrunk(updates, part, split, i % 2);
    }
#pragma unroll
    for (int i = 0; i < InFlight * 2 * Parts; i++) sums[i % (2 * Parts)] += shares[i / (2 * Parts)][i % (2 * Parts)];
  }
#pragma unroll
  for (int part = 0; part < Parts; part++) {
    float4 upper = sums[2 * part], lower = sums[2 * part + 1];
    fragments[part] = {pack(upper.x, upper.y), pack(lower.x, lower.y), pack(upper.z, upper.w), pack(lower.z, lower.w)};
  }
}

// This lane's ranks of the row of B for an output. A row is 32 bytes, so the next is kRowOfB on.
constexpr int kRowOfB = 4;
DEVICE const uint2* row_of_b(const bf16* slot, const S1qPart& part, int output) {
  return reinterpret_cast<const uint2*>(slot + part.b) + (output - part.first_output) * kRowOfB + lane() % 4;
}

DEVICE void prefetch_to_l1(const void* address) { asm volatile("prefetch.global.L1 [%0];" ::"l"(address)); }

// Starts to fetch rows of B, one for each lane at a time.
template <int Outputs>
DEVICE void prefetch_b(const bf16* slot, const S1qPart& part, int first_output) {
  const uint2* row = row_of_b(slot, part, first_output + lane());
  unsigned place = first_output + lane() - part.first_output;
#pragma unroll
  for (int first = 0; first < Outputs; first += 32) {
    if (first + lane() < Outputs && place + first < part.outputs) prefetch_to_l1(row + first * kRowOfB);
  }
}

// (2) for eight outputs, of which this lane holds a pair in each of its rows.
DEVICE void add_update(uint32_t& upper, uint32_t& lower, const SlotWalk& walk, uint4 shrunk, uint2 b) {
  float2 accumulator[] = {{low(upper), high(upper)}, {low(lower), high(lower)}};
  uint32_t left[] = {shrunk.x, shrunk.y, shrunk.z, shrunk.w}, right[] = {b.x, b.y};
  mma_16x8x16(accumulator, left, right);
  if (walk.owns(0)) upper = pack(accumulator[0].x, accumulator[0].y);
  if (walk.owns(1)) lower = pack(accumulator[1].x, accumulator[1].y);
}
