// The arithmetic that the norms share, whatever order they walk memory in.
#pragma once

#include "chunks.cuh"

// ---- Mean and variance ----

// `spread` is the sum of squared deviations from `mean`. No step subtracts squares, so an offset is harmless.
struct Moments {
    Accumulator count, mean, spread;
};

__device__ inline Moments shuffle_xor(Moments moments, int lane_mask) {
    return {shuffle_xor(moments.count, lane_mask), shuffle_xor(moments.mean, lane_mask),
            shuffle_xor(moments.spread, lane_mask)};
}

// Chan's formula. Starting from the larger part loses least, and makes the order of a and b irrelevant.
struct MergeMoments {
    __device__ Moments operator()(Moments a, Moments b) const {
        const bool a_leads = a.count > b.count || (a.count == b.count && a.mean < b.mean);
        const Moments large = a_leads ? a : b, small = a_leads ? b : a;
        if (small.count == 0) return large;
        const Accumulator count = a.count + b.count, gap = small.mean - large.mean;
        const Accumulator step = gap * (small.count / count);
        return {count, large.mean + step, a.spread + b.spread + gap * step * large.count};
    }
};

// Two passes over registers. Measuring from the first element keeps a constant row exact.
__device__ inline Moments moments_of(const Values& x, int count) {
    Accumulator offset = 0, spread = 0;
    FOR_EACH_SLOT(k) if (k < count) offset += x[k] - x[0];
    offset = count == VECTOR ? offset / VECTOR : offset / count;  // the first is a multiplication
    FOR_EACH_SLOT(k) {
        const Accumulator deviation = x[k] - x[0] - offset;
        if (k < count) spread += deviation * deviation;
    }
    return {Accumulator(count), x[0] + offset, spread};
}

// ---- What the forward pass leaves for the backward pass ----

struct Standardiser {
    Accumulator mean, inverse_std;

    __device__ Accumulator operator()(Accumulator x) const { return (x - mean) * inverse_std; }
};

__device__ inline Accumulator inverse_root(Accumulator mean_square, double epsilon) {
    return 1 / sqrt(mean_square + Accumulator(epsilon));
}

__device__ inline Standardiser standardiser_for(Moments moments, double epsilon) {
    return {moments.mean, inverse_root(moments.spread / moments.count, epsilon)};
}

// The op defines `statistics` as float64 pairs, so that any backward kernel can follow any forward one.
__device__ inline Standardiser saved_standardiser(const double* statistics, Index group) {
    return {Accumulator(statistics[2 * group]), Accumulator(statistics[2 * group + 1])};
}

__device__ inline void save_statistics(Accumulator* mean, Accumulator* variance, double* statistics,
                                       Index group, Moments moments, Standardiser standardise) {
    mean[group] = moments.mean;
    variance[group] = moments.spread / moments.count;
    statistics[2 * group] = standardise.mean;
    statistics[2 * group + 1] = standardise.inverse_std;
}

// ---- Scale and bias ----

// They may be missing, or in the accumulator type beside a half-precision x.
struct Weights {
    const void* values;
    int is_wide;
    Accumulator absent;

    __device__ Accumulator at(Index channel) const {
        if (!values) return absent;
        return is_wide ? load(static_cast<const Accumulator*>(values) + channel)
                       : load(static_cast<const Storage*>(values) + channel);
    }

    __device__ Values at(Chunk channels) const {
        if (!values) return repeated(absent);
        return is_wide ? read(static_cast<const Accumulator*>(values), channels)
                       : read(static_cast<const Storage*>(values), channels);
    }
};

__device__ inline Weights scale_from(const void* values, int is_wide) { return {values, is_wide, 1}; }

// Adding -0 changes nothing, where +0 would change a -0.
__device__ inline Weights bias_from(const void* values, int is_wide) { return {values, is_wide, -0.0f}; }

// ---- Gradients ----

// Of a gradient d: the sum of d, and of d times the standardised x. Per channel, these are dbias and dscale.
struct Sums {
    Accumulator plain, projected;

    __device__ Sums operator+(Sums other) const { return {plain + other.plain, projected + other.projected}; }

    __device__ void add(Accumulator d, Accumulator standard) {
        plain += d;
        projected += d * standard;
    }

    __device__ Sums divided_by(Index count) const {
        return {plain / Accumulator(count), projected / Accumulator(count)};
    }
};

__device__ inline Sums shuffle_xor(Sums sums, int lane_mask) {
    return {shuffle_xor(sums.plain, lane_mask), shuffle_xor(sums.projected, lane_mask)};
}

// d is the cotangent times the scale, and `means` are its sums over the group, divided by the group's size.
__device__ inline Accumulator input_gradient(Accumulator d, Accumulator x, Standardiser standardise,
                                             Sums means) {
    return (d - means.plain - standardise(x) * means.projected) * standardise.inverse_std;
}
