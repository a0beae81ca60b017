// Calls the FBGEMM kernel inside torch's own library, with the repeat loop in compiled code.
#include <fbgemm/QuantUtilsAvx2.h>

using namespace fbgemm;

template <bool ASymmetric, bool BSymmetric, QuantizationGranularity Granularity, bool HasBias>
static void repeat(long times, std::uint8_t* out, const std::int32_t* x, int length,
                   const requantizationParams_t<>& params) {
  const block_type_t block{0, 1, 0, length};
  for (long i = 0; i < times; ++i) {
    requantizeOutputProcessingAvx2<ASymmetric, BSymmetric, Granularity, HasBias, false>(
        out, x, block, length, length, params);
  }
}

extern "C" void requantize(int terms, long times, int length, int a_zero, int c_zero, std::uint8_t* out,
                           const std::int32_t* x, const std::int32_t* col_offset,
                           const std::int32_t* row_offset, const std::int32_t* bias,
                           const std::int32_t* b_zero, const float* multiplier) {
  const requantizationParams_t<> params{
      a_zero, b_zero, c_zero, multiplier, row_offset, col_offset, bias, std::uint32_t(length), 1, nullptr};
  constexpr auto tensor = QuantizationGranularity::TENSOR, channel = QuantizationGranularity::OUT_CHANNEL;
  switch (terms) {
    case 0: return repeat<true, true, tensor, false>(times, out, x, length, params);
    case 1: return repeat<true, true, tensor, true>(times, out, x, length, params);
    case 2: return repeat<false, true, tensor, true>(times, out, x, length, params);
    case 3: return repeat<false, false, tensor, true>(times, out, x, length, params);
    default: return repeat<false, false, channel, true>(times, out, x, length, params);
  }
}
