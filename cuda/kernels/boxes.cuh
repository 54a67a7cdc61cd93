// Hopper's tensor copies, which move a box of a matrix to or from shared memory, and its clusters of blocks.
#pragma once

#include <cuda.h>

#include <algorithm>

#include "pair.cuh"

// A matrix as rows of bytes, whatever its type.
struct ByteRows {
  const void* data;
  int count, bytes, pitch;
};

inline ByteRows bytes_of(const S1qRows& rows, int count) { return {rows.data, count, 2 * rows.width, 2 * rows.stride}; }
inline ByteRows bytes_of(const S1qFp8Rows& rows, int count) { return {rows.codes, count, rows.width, rows.width}; }

// Boxes that are 32, 64 or 128 bytes wide are swizzled. Any other width must be an odd number of
// 16-byte pieces, which spreads its rows over the banks as well.
__host__ __device__ constexpr bool is_swizzled(int box_bytes) { return box_bytes / 16 % 2 == 0; }

template <int BoxBytes>
DEVICE int offset_in_box(int row, int byte) {
  int offset = row * BoxBytes + byte;
  return is_swizzled(BoxBytes) ? offset ^ (offset >> 3 & BoxBytes - 16) : offset;
}

// A copy moves so many boxes that follow each other along the rows, and they lie one after another in shared memory.
// What they have beyond the matrix is loaded as zeros, and is not stored. A copy of one box is placed by its byte
// and row. One of several is placed by its row and box, and a row must then be a whole number of boxes.
inline CUtensorMap map_boxes(const ByteRows& matrix, int box_rows, int box_bytes, int boxes = 1) {
  static auto encode = [] {
    void* function = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault));
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  CUtensorMap map;
  cuuint64_t across = boxes == 1 ? matrix.bytes : box_bytes;
  cuuint64_t size[] = {across, cuuint64_t(matrix.count), matrix.bytes / across};
  cuuint64_t pitch[] = {cuuint64_t(matrix.pitch), cuuint64_t(box_bytes)};
  cuuint32_t box[] = {cuuint32_t(box_bytes), cuuint32_t(box_rows), cuuint32_t(boxes)}, dense[] = {1, 1, 1};
  CUtensorMapSwizzle swizzle = box_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                               : box_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                               : box_bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                                 : CU_TENSOR_MAP_SWIZZLE_NONE;
  // Having L2 fetch 256 bytes at a time would slow a product of a few hundred rows by a tenth.
  CUresult status = encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 3, const_cast<void*>(matrix.data), size, pitch, box,
                           dense, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                           CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS)
    fail("tensor map refused with driver error %d", status);
  return map;
}

// A launch whose grid's first dimension is a cluster.
struct ClusterLaunch {
  cudaLaunchAttribute attributes[2] = {{cudaLaunchAttributeClusterDimension},
                                       {cudaLaunchAttributeProgrammaticStreamSerialization}};
  cudaLaunchConfig_t config;

  ClusterLaunch(Launch shape, cudaStream_t stream)
      : config{shape.grid, dim3(shape.threads), shape.shared_bytes, stream, attributes, 2} {
    attributes[0].val.clusterDim = {shape.grid.x, 1, 1};
    attributes[1].val.programmaticStreamSerializationAllowed = 1;
  }
};

// The clusters of this shape that the card holds at once.
template <class Work>
int resident_clusters(const Context& context, void (*kernel)(Work), Launch shape) {
  shape.grid.y = context.processors;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shape.shared_bytes));
  ClusterLaunch launch(shape, nullptr);
  int resident = 0;
  check(cudaOccupancyMaxActiveClusters(&resident, kernel, &launch.config));
  return std::max(resident, 1);
}

template <class Work>
void launch_clusters(const Context& context, void (*kernel)(Work), Launch shape, const Work& work) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shape.shared_bytes));
  ClusterLaunch launch(shape, context.stream);
  check(cudaLaunchKernelEx(&launch.config, kernel, work));
}

DEVICE void arrive_in_block(Barrier& barrier, int block, bool wanted) {
  asm volatile(
      "{.reg .b32 remote; .reg .pred wanted; setp.ne.b32 wanted, %2, 0; mapa.shared::cluster.u32 remote, %0, %1;\n"
      "@wanted mbarrier.arrive.shared::cluster.b64 _, [remote];}" ::"r"(barrier.address()),
      "r"(block), "r"(int(wanted))
      : "memory");
}

// True for one lane of the warp.
DEVICE bool is_elected() {
  uint32_t elected;
  asm volatile("{.reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one;}" : "=r"(elected));
  return elected;
}

DEVICE void prefetch_map(const CUtensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

DEVICE void prefetch_bytes(const void* from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

// Tells L2 whether what a load brings will be needed again.
DEVICE uint64_t cache_policy(bool read_once) {
  uint64_t policy;
  if (read_once) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
  }
  return policy;
}

DEVICE void load_boxes(void* to, const CUtensorMap& map, int3 first, Barrier& arrived, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1, {%2, "
      "%3, %4}], [%5], %6;" ::"r"(shared_address(to)),
      "l"(&map), "r"(first.x), "r"(first.y), "r"(first.z), "r"(arrived.address()), "l"(policy)
      : "memory");
}

// Loads to the same place in each block of the cluster that has its bit set.
DEVICE void load_boxes_for(uint16_t blocks, void* to, const CUtensorMap& map, int3 first, Barrier& arrived,
                           uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint "
      "[%0], [%1, {%2, %3, %4}], [%5], %6, %7;" ::"r"(shared_address(to)),
      "l"(&map), "r"(first.x), "r"(first.y), "r"(first.z), "r"(arrived.address()), "h"(blocks), "l"(policy)
      : "memory");
}

DEVICE void store_box(const CUtensorMap& map, int byte, int row, const void* from) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, 0}], [%3]; cp.async.bulk.commit_group;" ::
          "l"(&map),
      "r"(byte), "r"(row), "r"(shared_address(from))
      : "memory");
}

// Waits until all but this thread's latest few stores have left shared memory.
template <int Pending>
DEVICE void await_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}
