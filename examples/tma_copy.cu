// Copies a matrix with the tensor memory accelerator (TMA) of sm_90 and later. One thread in each
// block moves one box into shared memory and out again. The hardware computes the addresses, and
// clips a box at the matrix's edges.
#include <cuda.h>

extern "C" __global__ void tma_copy(const __grid_constant__ CUtensorMap to,
                                    const __grid_constant__ CUtensorMap from, int box_rows,
                                    int box_columns, int box_bytes) {
  extern __shared__ __align__(128) char memory[];
  __shared__ unsigned long long arrival;
  unsigned box = __cvta_generic_to_shared(memory), barrier = __cvta_generic_to_shared(&arrival);
  int column = blockIdx.x * box_columns, row = blockIdx.y * box_rows;

  asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(barrier) : "memory");
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  lugra::wait();

  // The barrier opens once this thread has arrived, and so have the box's bytes.
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(box_bytes)
               : "memory");
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3}], [%4];" ::"r"(box),
      "l"(&from), "r"(column), "r"(row), "r"(barrier)
      : "memory");
  for (unsigned open = 0; !open;)
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
        : "=r"(open)
        : "r"(barrier)
        : "memory");

  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&to),
      "r"(column), "r"(row), "r"(box)
      : "memory");
  // The block's shared memory must last until the copy has read it.
  asm volatile("cp.async.bulk.commit_group;");
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}
