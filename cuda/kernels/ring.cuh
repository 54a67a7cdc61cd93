// A ring of shared-memory slots that one warp fills ahead of the warps that read them.
#pragma once

#include "tiles.cuh"

struct Barrier {
  uint64_t word;

  DEVICE uint32_t address() const { return shared_address(&word); }
  DEVICE void init(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }
  DEVICE void arrive() {
    asm volatile("{.reg .b64 state; mbarrier.arrive.shared.b64 state, [%0];}" ::"r"(address()) : "memory");
  }
  DEVICE void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  DEVICE bool test(int parity) {
    uint32_t done;
    asm volatile("{.reg .pred done; mbarrier.test_wait.parity.shared.b64 done, [%1], %2; selp.u32 %0, 1, 0, done;}"
                 : "=r"(done)
                 : "r"(address()), "r"(parity)
                 : "memory");
    return done;
  }

  template <bool Hopper>
  DEVICE void wait(int parity) {
    if constexpr (Hopper) {
      asm volatile(
          "{.reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done bra again;}" ::"r"(
              address()),
          "r"(parity)
          : "memory");
    } else {
      asm volatile(
          "{.reg .pred done; again: mbarrier.test_wait.parity.shared.b64 done, [%0], %1; @!done bra again;}" ::"r"(
              address()),
          "r"(parity)
          : "memory");
    }
  }
};

struct Copy {
  void* to;
  const void* from;
  int bytes;
};

// Where a fill lies in a ring, for loops that have no time to divide.
template <int Slots>
struct Place {
  int slot = 0, parity = 0;

  DEVICE void advance() {
    if (++slot == Slots) slot = 0, parity ^= 1;
  }
};

// Fills are numbered from 0, and fill n uses slot n % Slots.
template <bool Hopper, int Slots>
struct Ring {
  Barrier full[Slots], empty[Slots];

  // One thread calls this, before a barrier of the whole block.
  DEVICE void init(int releases, int fillers = Hopper ? 1 : 32) {
    for (int slot = 0; slot < Slots; slot++) {
      full[slot].init(fillers);
      empty[slot].init(releases);
    }
    Tensor<Hopper>::publish_stores();
  }

  DEVICE void await_empty(unsigned n) { empty[n % Slots].template wait<Hopper>(n / Slots % 2 ^ 1); }
  DEVICE void await_full(unsigned n) { full[n % Slots].template wait<Hopper>(n / Slots % 2); }

  DEVICE void await_empty(Place<Slots> place) { empty[place.slot].template wait<Hopper>(place.parity ^ 1); }
  DEVICE void await_full(Place<Slots> place) { full[place.slot].template wait<Hopper>(place.parity); }
  DEVICE bool is_full(Place<Slots> place) { return full[place.slot].test(place.parity); }

  // The whole filling warp calls this.
  template <class... Copies>
  DEVICE void fill(unsigned n, Copies... copies) {
    await_empty(n);
    Barrier& arrived = full[n % Slots];
    if constexpr (Hopper) {
      if (lane() == 0) {
        arrived.arrive_expecting((copies.bytes + ...));
        (bulk_copy(copies, arrived), ...);
      }
    } else {
      (lane_copy(copies), ...);
      asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(arrived.address()) : "memory");
    }
    __syncwarp();
  }

  // A slot can also be filled by ordinary stores. Then every filling thread calls this.
  DEVICE void mark_full(unsigned n) { full[n % Slots].arrive(); }

  // The filling warp must outlive its lanes' copies.
  DEVICE void finish_filling() {
    if constexpr (!Hopper) asm volatile("cp.async.wait_all;" ::: "memory");
  }

  // Every reading thread calls this. One a warp is no faster, and racecheck cannot follow it.
  DEVICE void release(unsigned n) { empty[n % Slots].arrive(); }

 private:
  DEVICE static void bulk_copy(Copy copy, Barrier& arrived) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                     shared_address(copy.to)),
                 "l"(copy.from), "r"(copy.bytes), "r"(arrived.address())
                 : "memory");
  }

  DEVICE static void lane_copy(Copy copy) {
#pragma unroll 8
    for (int offset = 16 * lane(); offset < copy.bytes; offset += 16 * 32) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(copy.to) + offset),
                   "l"(static_cast<const char*>(copy.from) + offset)
                   : "memory");
    }
  }
};
