// The locally connected layer in one launch. Each weight is read once, and used for the whole batch.
//
// A block takes one output position, and one of GROUPS groups of output channels: LANES vectors of four. Its
// threads also split the input channels into SLICES, and add up their sums at the end. gpu.py defines the
// capitalised names.

extern "C" __global__ void __launch_bounds__(THREADS, 2) local(
    float* out, const float* source, const float4* weights
) {
    const long long vectors = OUT_CHANNELS / 4;
    const int position = blockIdx.x / GROUPS, lane = threadIdx.x % LANES, slice = threadIdx.x / LANES;
    const int vector = blockIdx.x % GROUPS * LANES + lane;
    const int top = position / OUT_WIDTH * STRIDE - PADDING, left = position % OUT_WIDTH * STRIDE - PADDING;

    float4 sums[BATCH] = {};
    for (long long channel = slice; channel < IN_CHANNELS && vector < vectors; channel += SLICES) {
        const float4* filter = weights + (position * IN_CHANNELS + channel) * TAPS * vectors + vector;
#pragma unroll 9
        for (int tap = 0; tap < TAPS; tap++) {
            const float4 w = __ldcs(filter + tap * vectors);  // streamed, so that the source stays cached
            const int place = FLIPPED ? TAPS - 1 - tap : tap;
            const int y = top + place / FILTER_WIDTH, x = left + place % FILTER_WIDTH;
            const bool is_inside = !PADDING || (y >= 0 && y < HEIGHT && x >= 0 && x < WIDTH);
#pragma unroll
            for (int n = 0; n < BATCH; n++) {
                const long long at = ((n * IN_CHANNELS + channel) * HEIGHT + y) * WIDTH + x;
                const float value = is_inside ? __ldg(source + at) : 0.0f;
                float4& sum = sums[n];
                sum = {sum.x + value * w.x, sum.y + value * w.y, sum.z + value * w.z, sum.w + value * w.w};
            }
        }
    }

    // The slices are added in a fixed order, so the output's bits are the same in every run.
    __shared__ float4 parts[BATCH][THREADS];
#pragma unroll
    for (int n = 0; n < BATCH; n++) parts[n][threadIdx.x] = sums[n];
    __syncthreads();
    for (int index = threadIdx.x; index < BATCH * LANES * 4; index += THREADS) {
        const int n = index / (LANES * 4), offset = index % (LANES * 4);
        const long long channel = blockIdx.x % GROUPS * LANES * 4 + offset;
        float sum = 0;
        for (int part = 0; part < SLICES; part++) sum += ((const float*)(parts[n] + part * LANES))[offset];
        if (channel < OUT_CHANNELS) out[(n * OUT_CHANNELS + channel) * POSITIONS + position] = sum;
    }
}
