#include <cutlass/cutlass.h>
#include <cutlass/epilogue/thread/linear_combination.h>
#include <cutlass/gemm/kernel/default_gemm.h>
#include <cutlass/gemm/threadblock/threadblock_swizzle.h>

using Half = cutlass::half_t;
using Rows = cutlass::layout::RowMajor;
using Columns = cutlass::layout::ColumnMajor;
template <int M, int N, int K>
using Shape = cutlass::gemm::GemmShape<M, N, K>;

// Half-precision inputs and output on tensor cores, summed in float.
using Gemm = cutlass::gemm::kernel::DefaultGemm<
    Half, Rows, 8, Half, Columns, 8, Half, Rows, float, cutlass::arch::OpClassTensorOp,
    cutlass::arch::Sm80, Shape<TILE_ROWS, TILE_COLUMNS, 32>, Shape<WARP_SIDE, WARP_SIDE, 32>,
    Shape<16, 8, 16>, cutlass::epilogue::thread::LinearCombination<Half, 8, float, float>,
    cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<>, PIPELINE_DEPTH, false,
    cutlass::arch::OpMultiplyAdd>::GemmKernel;

extern "C" __global__ void gemm(Gemm::Params params) {
  extern __shared__ char storage[];
  Gemm()(params, *reinterpret_cast<Gemm::SharedStorage*>(storage));
}
