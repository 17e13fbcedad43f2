// Prints CuTe's fragment layouts, 128-byte swizzle and wgmma descriptor as one line of JSON.
// test_ptx_probe.py compiles it, because the build does not need CUTLASS.

#include <cstdio>
#include <cute/tensor_impl.hpp>
// These need the header above.
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
#include <cute/atom/mma_traits_sm90_gmma.hpp>
#include <string>

namespace {

// Prints the member `name`, with the value of layout(i, j) at [i][j]. A fragment's layout maps
// (thread, value) to an index of the matrix, in column-major order of (M, K), (N, K) or (M, N).
template <typename Layout>
void PrintLayout(const std::string& name, Layout layout) {
  std::printf("\"%s\": [", name.c_str());
  for (int i = 0; i < cute::size<0>(layout); ++i) {
    for (int j = 0; j < cute::size<1>(layout); ++j)
      std::printf("%s%d", j > 0 ? "," : i > 0 ? "],[" : "[", static_cast<int>(layout(i, j)));
  }
  std::printf("]], ");
}

template <typename Operation>
void PrintMmaLayouts(const std::string& name) {
  using Traits = cute::MMA_Traits<Operation>;
  PrintLayout(name + " A", typename Traits::ALayout());
  PrintLayout(name + " B", typename Traits::BLayout());
  PrintLayout(name + " C", typename Traits::CLayout());
}

template <int... N>
void PrintWgmmaLayouts() {
  PrintLayout("wgmma A", cute::MMA_Traits<cute::SM90_64x8x32_S32S8S8_RS_TN>::ALayout());
  (PrintLayout("wgmma C " + std::to_string(N), cute::GMMA::CLayout_64xN<N>()), ...);
}

}  // namespace

int main() {
  alignas(1024) static int8_t memory[32 * 128];
  const auto tile = cute::make_tensor(cute::make_smem_ptr(memory),
                                      cute::tile_to_shape(cute::GMMA::Layout_K_SW128_Atom<int8_t>(),
                                                          cute::Shape<cute::_32, cute::_128>()));
  // On a host, this prints a line that says that it has no shared-memory address.
  cute::GmmaDescriptor descriptor = cute::GMMA::make_gmma_desc<cute::GMMA::Major::K>(
      cute::local_tile(tile, cute::Shape<cute::_32, cute::_32>(), cute::make_coord(0, 0)));
  descriptor.bitfield.start_address_ = 0x32c20 >> 4;

  std::printf("{");
  PrintMmaLayouts<cute::SM80_16x8x32_S32S8S8S32_TN>("s8 s8");
  PrintMmaLayouts<cute::SM80_16x8x32_S32S8U8S32_TN>("s8 u8");
  PrintMmaLayouts<cute::SM80_16x8x64_S32S4S4S32_TN>("s4 s4");
  PrintMmaLayouts<cute::SM80_16x8x16_F32F16F16F32_TN>("f16");
  PrintMmaLayouts<cute::SM80_16x8x16_F32BF16BF16F32_TN>("bf16");
  PrintLayout("ldmatrix source", cute::Copy_Traits<cute::SM75_U32x4_LDSM_N>::SrcLayout());
  PrintLayout("ldmatrix destination", cute::Copy_Traits<cute::SM75_U32x4_LDSM_N>::DstLayout());
  PrintWgmmaLayouts<8, 16, 32, 48, 64, 96, 128, 160, 192, 256>();
  std::printf("\"swizzle\": [");  // the byte offset of each (row, column), by rows
  for (int i = 0; i < 32 * 128; ++i)
    std::printf("%s%td", i > 0 ? "," : "", &tile(i / 128, i % 128) - memory);
  std::printf("], \"descriptor at 0x32c20\": %lu}\n", descriptor.desc_);
}
