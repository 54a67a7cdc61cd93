// On Hopper, a few thread blocks can run as a cluster, and write to each other's shared memory.
#pragma once

#include "ring.cuh"

#if __CUDA_ARCH__ >= 900 || !defined(__CUDA_ARCH__)
#define S1Q_IN_PAIRS __cluster_dims__(2, 1, 1)
#else
#define S1Q_IN_PAIRS
#endif

DEVICE void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// Every thread calls this once the block's barriers are made. It orders nothing else, which saves a microsecond.
DEVICE void share_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// Writes a value to one block of the cluster, and counts its bytes on that block's barrier.
DEVICE void send_to_block(int block, float* to, float value, Barrier& arrived) {
  asm volatile(
      "{.reg .b32 to, arrived; mapa.shared::cluster.u32 to, %0, %3; mapa.shared::cluster.u32 arrived, %2, %3;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [to], %1, [arrived];}" ::"r"(shared_address(to)),
      "r"(__float_as_uint(value)), "r"(arrived.address()), "r"(block)
      : "memory");
}

DEVICE void send_to_block(int block, float2* to, float2 value, Barrier& arrived) {
  asm volatile(
      "{.reg .b32 to, arrived; mapa.shared::cluster.u32 to, %0, %4; mapa.shared::cluster.u32 arrived, %3, %4;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [to], {%1, %2}, [arrived];}" ::"r"(
          shared_address(to)),
      "f"(value.x), "f"(value.y), "r"(arrived.address()), "r"(block)
      : "memory");
}

// Copies published stores to the same place in another block, and counts them likewise.
DEVICE void copy_to_block(int block, const void* from, int bytes, Barrier& arrived) {
  asm volatile(
      "{.reg .b32 to, arrived; mapa.shared::cluster.u32 to, %0, %3; mapa.shared::cluster.u32 arrived, %2, %3;\n"
      "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [to], [%0], %1, [arrived];}" ::"r"(
          shared_address(from)),
      "r"(bytes), "r"(arrived.address()), "r"(block)
      : "memory");
}
