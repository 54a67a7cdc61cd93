// On Hopper, two thread blocks can run as a pair, and write to each other's shared memory.
#pragma once

#include "ring.cuh"

#if __CUDA_ARCH__ >= 900 || !defined(__CUDA_ARCH__)
#define S1Q_IN_PAIRS __cluster_dims__(2, 1, 1)
#else
#define S1Q_IN_PAIRS
#endif

DEVICE void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// The thread that made the barriers calls this, before sync_cluster().
DEVICE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// Writes a value to one block of the pair, and counts its four bytes on that block's barrier.
DEVICE void send_to_block(int block, float* to, float value, Barrier& arrived) {
  asm volatile(
      "{.reg .b32 to, arrived; mapa.shared::cluster.u32 to, %0, %3; mapa.shared::cluster.u32 arrived, %2, %3;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [to], %1, [arrived];}" ::"r"(shared_address(to)),
      "r"(__float_as_uint(value)), "r"(arrived.address()), "r"(block)
      : "memory");
}
