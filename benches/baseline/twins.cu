// CUDA C++ twins of the Rust kernels in gpu-kernels/src/kernels/{stream,transpose}.rs.
//
// Each has its twin's name, parameters, launch shape and algorithm, so that a difference in speed
// comes from the compiler alone. Tune the two together.

#include <cstddef>
#include <cstdint>

namespace {

constexpr unsigned kWarp = 32;
constexpr unsigned kDotThreads = 1024;
constexpr unsigned kTile = 64;
constexpr unsigned kPatches = kTile / 4;

__device__ size_t first_of_four() {
    return 4 * (static_cast<size_t>(blockIdx.x) * blockDim.x + threadIdx.x);
}

__device__ float4 load4(const float* source) { return *reinterpret_cast<const float4*>(source); }

__device__ void store4(float* destination, float4 values) {
    *reinterpret_cast<float4*>(destination) = values;
}

template <typename Operation, typename... Fours>
__device__ float4 on_each(Operation operation, Fours... fours) {
    return {operation(fours.x...), operation(fours.y...), operation(fours.z...),
            operation(fours.w...)};
}

// Applies `operation` to this thread's four elements of each input.
template <typename Operation, typename... Inputs>
__device__ void map(float* out, size_t n, Operation operation, Inputs... inputs) {
    const size_t first = first_of_four();
    if (first + 4 <= n) {
        store4(out + first, on_each(operation, load4(inputs + first)...));
        return;
    }
#pragma unroll 1
    for (size_t i = first; i < n; ++i) {
        // cppcheck-suppress [constStatement, redundantAssignment] ; it misreads the expansion
        out[i] = operation(inputs[i]...);
    }
}

__device__ float sum_over_warp(float value) {
    for (int mask = kWarp / 2; mask > 0; mask /= 2) {
        value += __shfl_xor_sync(0xffffffff, value, mask);
    }
    return value;
}

template <typename Float>
struct Matrix {
    Float* start;
    unsigned rows;
    unsigned cols;

    __device__ bool is_whole_up_to(unsigned row_end, unsigned col_end) const {
        const bool aligned = reinterpret_cast<uintptr_t>(start) % 16 == 0 && cols % 4 == 0;
        return aligned && row_end <= rows && col_end <= cols;
    }

    __device__ Float* at(unsigned row, unsigned col) const {
        return start + static_cast<size_t>(row) * cols + col;
    }

    template <bool kWhole>
    __device__ float4 load(unsigned row, unsigned col) const {
        if (kWhole) {
            return load4(at(row, col));
        }
        const auto element = [&](unsigned c) { return row < rows && c < cols ? *at(row, c) : 0.0F; };
        return {element(col), element(col + 1), element(col + 2), element(col + 3)};
    }

    template <bool kWhole>
    __device__ void store(unsigned row, unsigned col, float4 four) const {
        if (kWhole) {
            store4(at(row, col), four);
            return;
        }
        const float values[] = {four.x, four.y, four.z, four.w};
        for (unsigned i = 0; i < 4; ++i) {
            if (row < rows && col + i < cols) {
                *at(row, col + i) = values[i];
            }
        }
    }
};

// Each row's quads are permuted by its patch number, which avoids bank conflicts.
__device__ float4& slot(unsigned row, unsigned quad) {
    extern __shared__ float4 tile[];
    return tile[row * kPatches + (quad ^ (row / 4 % 8))];
}

template <bool kWhole>
__device__ void move_tile(Matrix<float> out, Matrix<const float> input, unsigned top, unsigned left) {
    const unsigned x = threadIdx.x % kPatches;
    const unsigned y = threadIdx.x / kPatches;

    float4 patch[4];
    for (unsigned i = 0; i < 4; ++i) {
        patch[i] = input.load<kWhole>(top + 4 * y + i, left + 4 * x);
    }
    slot(4 * x + 0, y) = {patch[0].x, patch[1].x, patch[2].x, patch[3].x};
    slot(4 * x + 1, y) = {patch[0].y, patch[1].y, patch[2].y, patch[3].y};
    slot(4 * x + 2, y) = {patch[0].z, patch[1].z, patch[2].z, patch[3].z};
    slot(4 * x + 3, y) = {patch[0].w, patch[1].w, patch[2].w, patch[3].w};
    __syncthreads();
    for (unsigned i = 0; i < 4; ++i) {
        const unsigned row = y + i * kPatches;
        out.store<kWhole>(left + row, top + 4 * x, slot(row, x));
    }
}

}  // namespace

extern "C" __global__ void copy(float* __restrict__ out, const float* __restrict__ a, size_t n) {
    map(out, n, [](float x) { return x; }, a);
}

extern "C" __global__ void scale(float* __restrict__ out, const float* __restrict__ a, float factor,
                                 size_t n) {
    map(out, n, [=](float x) { return factor * x; }, a);
}

extern "C" __global__ void add(float* __restrict__ out, const float* __restrict__ a,
                               const float* __restrict__ b, size_t n) {
    map(out, n, [](float x, float y) { return x + y; }, a, b);
}

extern "C" __global__ void triad(float* __restrict__ out, const float* __restrict__ a,
                                 const float* __restrict__ b, float factor, size_t n) {
    map(out, n, [=](float x, float y) { return fmaf(factor, y, x); }, a, b);
}

extern "C" __global__ void dot(float* __restrict__ partials, const float* __restrict__ a,
                               const float* __restrict__ b, size_t n) {
    const size_t stride = 4 * static_cast<size_t>(gridDim.x) * kDotThreads;
    size_t first = first_of_four();
    float sum = 0;
    for (; first + 4 <= n; first += stride) {
        const float4 x = load4(a + first);
        const float4 y = load4(b + first);
        sum = fmaf(x.w, y.w, fmaf(x.z, y.z, fmaf(x.y, y.y, fmaf(x.x, y.x, sum))));
    }
#pragma unroll 1
    for (size_t i = first; i < n; ++i) {
        sum = fmaf(a[i], b[i], sum);
    }

    extern __shared__ float warp_sums[];
    const unsigned warp = threadIdx.x / kWarp;
    const unsigned lane = threadIdx.x % kWarp;
    sum = sum_over_warp(sum);
    if (lane == 0) {
        warp_sums[warp] = sum;
    }
    __syncthreads();
    if (warp == 0) {
        static_assert(kDotThreads / kWarp == kWarp, "each lane reads the sum of one warp");
        sum = sum_over_warp(warp_sums[lane]);
        if (lane == 0) {
            partials[blockIdx.x] = sum;
        }
    }
}

extern "C" __global__ void transpose(float* __restrict__ out, const float* __restrict__ input,
                                     unsigned rows, unsigned cols) {
    const Matrix<float> to{out, cols, rows};
    const Matrix<const float> from{input, rows, cols};
    const unsigned tiles_down = max((rows + kTile - 1) / kTile, 1U);
    const unsigned top = blockIdx.x % tiles_down * kTile;
    const unsigned left = blockIdx.x / tiles_down * kTile;

    if (from.is_whole_up_to(top + kTile, left + kTile) &&
        to.is_whole_up_to(left + kTile, top + kTile)) {
        move_tile<true>(to, from, top, left);
    } else {
        move_tile<false>(to, from, top, left);
    }
}
