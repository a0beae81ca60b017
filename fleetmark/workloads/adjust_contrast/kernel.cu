// Adjusts the contrast in one pass: each value is read once, waits in a register, and is written once.
//
// TILES blocks share an image. Each sums its tile, waits for the others' sums, and then scales the tile.
// Blocks start in order, so the wait ends if the GPU can hold TILES of them at once. gpu.py makes sure of
// that, and defines the capitalised names.

// The sum over the block, for every thread. Its order is fixed, so the output's bits are too.
__device__ __forceinline__ float3 block_sum(float3 sum) {
    __shared__ float3 of_warp[32];
    for (int distance = 16; distance; distance /= 2) {
        sum.x += __shfl_xor_sync(~0u, sum.x, distance);
        sum.y += __shfl_xor_sync(~0u, sum.y, distance);
        sum.z += __shfl_xor_sync(~0u, sum.z, distance);
    }
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = sum;
    __syncthreads();
    sum = {0, 0, 0};
    for (int warp = 0; warp < THREADS / 32; warp++) {
        sum = {sum.x + of_warp[warp].x, sum.y + of_warp[warp].y, sum.z + of_warp[warp].z};
    }
    return sum;
}

__device__ __forceinline__ float3 rotated(float3 v, int places) {
    return places == 0 ? v : places == 1 ? float3{v.y, v.z, v.x} : float3{v.z, v.x, v.y};
}

// `arrived` counts each image's finished tiles. It grows by TILES in each launch, and so needs no reset.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) adjust_contrast(
    float* out, const float* x, const float* factor, float4* tile_sums, unsigned long long* arrived
) {
    const long long image = blockIdx.x / TILES, start = image * VALUES;
    // The first tile begins a little before the image, at a whole cache line and a whole pixel. THREADS is
    // a multiple of three, so all of a thread's vectors begin with the same channel.
    const long long first = blockIdx.x % TILES * THREADS * STEPS * 4 + threadIdx.x * 4 - start % ALIGNMENT;
    const int channel = threadIdx.x % 3;
    const auto is_inside = [](long long index) { return index >= 0 && index < VALUES; };
    x += start, out += start;

    float4 values[STEPS];
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
        const long long at = first + step * THREADS * 4;
        const auto one = [=](long long index) { return is_inside(index) ? __ldg(x + index) : 0.0f; };
        if (is_inside(at) && is_inside(at + 3)) values[step] = __ldg((const float4*)(x + at));
        else values[step] = {one(at), one(at + 1), one(at + 2), one(at + 3)};
    }
    float3 sum = {0, 0, 0};
#pragma unroll
    for (const float4 v : values) sum = {sum.x + (v.x + v.w), sum.y + v.y, sum.z + v.z};
    sum = block_sum(rotated(sum, (3 - channel) % 3));

    if (threadIdx.x == 0) {
        tile_sums[blockIdx.x] = {sum.x, sum.y, sum.z, 0};
        __threadfence();
        const unsigned long long all = (atomicAdd(arrived + image, 1ull) / TILES + 1) * TILES;
        while (*(volatile unsigned long long*)(arrived + image) < all) __nanosleep(20);
        __threadfence();
    }
    __syncthreads();
    const float4 part = threadIdx.x < TILES ? __ldcg(tile_sums + image * TILES + threadIdx.x) : float4{};
    sum = rotated(block_sum({part.x, part.y, part.z}), channel);

    const float scale = __ldg(factor), weight = (1 - scale) / (VALUES / 3);
    const float3 shift = {sum.x * weight, sum.y * weight, sum.z * weight};
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
        const long long at = first + step * THREADS * 4;
        const float4 v = values[step];
        const float4 y = {
            v.x * scale + shift.x, v.y * scale + shift.y, v.z * scale + shift.z, v.w * scale + shift.x
        };
        if (is_inside(at) && is_inside(at + 3)) {
            *(float4*)(out + at) = y;
            continue;
        }
        if (is_inside(at)) out[at] = y.x;
        if (is_inside(at + 1)) out[at + 1] = y.y;
        if (is_inside(at + 2)) out[at + 2] = y.z;
        if (is_inside(at + 3)) out[at + 3] = y.w;
    }
}
