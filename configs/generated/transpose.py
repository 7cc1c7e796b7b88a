"""Generate a kernel that loads its tiles through a tensor map, and check it against PyTorch.

It needs a GPU of sm_90 or newer, PyTorch, and cuda.core 1.0 or newer.
"""

import batchjit

SOURCE = """
#include <cuda.h>
#include <cuda/ptx>

__global__ void transpose(const __grid_constant__ CUtensorMap matrix, float* out, int rows) {{
  namespace ptx = cuda::ptx;
  __shared__ alignas(128) float tile[{side}][{side}];
  __shared__ cuda::std::uint64_t arrived;
  const int corner[] = {{int(blockIdx.x) * {side}, int(blockIdx.y) * {side}}};
  if (threadIdx.x == 0) {{
    ptx::mbarrier_init(&arrived, 1);
    ptx::fence_proxy_async();
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &arrived,
                                   unsigned(sizeof tile));
    ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, tile, &matrix, corner,
                              &arrived);
  }}
  __syncthreads();
  while (!ptx::mbarrier_try_wait_parity(&arrived, 0)) {{}}
  for (int column = 0; column < {side}; ++column) {{
    float x = tile[threadIdx.x][column];
    out[(corner[0] + column) * rows + corner[1] + threadIdx.x] = {expression};
  }}
}}
"""


def main():
    import torch
    from cuda.core import Device
    from cuda.core.utils import StridedMemoryView

    library = batchjit.jit({"name": "generated"})
    matrix = torch.randn(256, 512, device="cuda")
    rows, columns = matrix.shape
    Device(matrix.get_device()).set_current()
    view = StridedMemoryView.from_any_interface(matrix, stream_ptr=-1)
    for side, expression, expected in [(32, "2 * x", 2 * matrix), (64, "fabsf(x)", matrix.abs())]:
        module = library.compile(SOURCE.format(side=side, expression=expression))
        tiles, out = view.as_tensor_map((side, side)), matrix.new_empty(columns, rows)
        module.launch("transpose", (columns // side, rows // side), side, tiles, out, rows)
        torch.testing.assert_close(out, expected.T)
        print(f"{expression}, in tiles of {side}: right")


if __name__ == "__main__":
    main()
