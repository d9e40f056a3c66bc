// softmax along rows, or down columns when its axis is not the innermost in memory.
#include "columns.cuh"
#include "rows.cuh"

#define MASKED Accumulator(__uint_as_float(0xff800000u))  // minus infinity, for which NVRTC has no name

// The largest logit so far, and the sum of exp(logit - peak), so that one pass finds both.
// A NaN logit never becomes the peak. It spoils the sum instead, where no comparison can drop it.
struct Normaliser {
    Accumulator peak, sum;
};

__device__ inline Normaliser shuffle_xor(Normaliser normaliser, int lane_mask) {
    return {shuffle_xor(normaliser.peak, lane_mask), shuffle_xor(normaliser.sum, lane_mask)};
}

// While every logit so far is masked, so is the peak, and their difference would be NaN.
__device__ inline Accumulator weight(Accumulator logit, Accumulator peak) {
    return logit == MASKED ? 0 : exp(logit - peak);
}

struct MergeNormalisers {
    __device__ Normaliser operator()(Normaliser a, Normaliser b) const {
        const bool b_leads = b.peak > a.peak;
        const Normaliser high = b_leads ? b : a, low = b_leads ? a : b;
        return {high.peak, high.sum + low.sum * weight(low.peak, high.peak)};
    }
};

extern "C" __global__ void softmax_rows(ROW_PARAMETERS, int stage, Normaliser* partials, const Storage* x,
                                        Storage* y) {
    const RowPiece piece = THIS_ROW_PIECE;
    Normaliser total = {MASKED, 0};
    const auto of_chunk = [&](Chunk chunk) {
        const Values logits = read(x, chunk, MASKED);
        Normaliser of_these = {MASKED, 0};
        FOR_EACH_SLOT(k) of_these.peak = greater(of_these.peak, logits[k]);
        FOR_EACH_SLOT(k) of_these.sum += weight(logits[k], of_these.peak);
        return of_these;
    };
    if (!piece.reduce(total, stage, partials, MergeNormalisers(), of_chunk)) return;

    const Accumulator share = 1 / total.sum;
    piece.for_each_chunk([&](Chunk chunk) {
        Values values = read(x, chunk);
        FOR_EACH_SLOT(k) values[k] = exp(values[k] - total.peak) * share;
        write(y, chunk, values);
    });
}

extern "C" __global__ void softmax_columns(COLUMN_PARAMETERS, int stage, Normaliser* partials,
                                           const Storage* x, Storage* y) {
    const ColumnPiece piece = THIS_COLUMN_PIECE;
    const MergeNormalisers merge{};
    Normaliser totals[VECTOR];
    FOR_EACH_SLOT(k) totals[k] = {MASKED, 0};
    const auto add_row = [&](Index, Chunk chunk) {
        const Values logits = read(x, chunk);
        FOR_EACH_SLOT(k) totals[k] = merge(totals[k], {logits[k], 1});
    };
    if (!piece.reduce(totals, stage, partials, merge, add_row)) return;

    Values share;
    FOR_EACH_SLOT(k) share[k] = 1 / totals[k].sum;
    piece.for_each_row([&](Index, Chunk chunk) {
        Values values = read(x, chunk);
        FOR_EACH_SLOT(k) values[k] = exp(values[k] - totals[k].peak) * share[k];
        write(y, chunk, values);
    });
}

// dx = (dy - sum(dy * y)) * y

extern "C" __global__ void softmax_backward_rows(ROW_PARAMETERS, int stage, Accumulator* partials,
                                                 const Storage* dy, const Storage* y, Storage* dx) {
    const RowPiece piece = THIS_ROW_PIECE;
    Accumulator expected = 0;
    const auto of_chunk = [&](Chunk chunk) {
        const Values d = read(dy, chunk), p = read(y, chunk);
        Accumulator sum = 0;
        FOR_EACH_SLOT(k) sum += d[k] * p[k];
        return sum;
    };
    if (!piece.reduce(expected, stage, partials, Add(), of_chunk)) return;

    piece.for_each_chunk([&](Chunk chunk) {
        const Values p = read(y, chunk);
        Values d = read(dy, chunk);
        FOR_EACH_SLOT(k) d[k] = (d[k] - expected) * p[k];
        write(dx, chunk, d);
    });
}

extern "C" __global__ void softmax_backward_columns(COLUMN_PARAMETERS, int stage, Accumulator* partials,
                                                    const Storage* dy, const Storage* y, Storage* dx) {
    const ColumnPiece piece = THIS_COLUMN_PIECE;
    Accumulator expected[VECTOR] = {};
    const auto add_row = [&](Index, Chunk chunk) {
        const Values d = read(dy, chunk), p = read(y, chunk);
        FOR_EACH_SLOT(k) expected[k] += d[k] * p[k];
    };
    if (!piece.reduce(expected, stage, partials, Add(), add_row)) return;

    piece.for_each_row([&](Index, Chunk chunk) {
        const Values p = read(y, chunk);
        Values d = read(dy, chunk);
        FOR_EACH_SLOT(k) d[k] = (d[k] - expected[k]) * p[k];
        write(dx, chunk, d);
    });
}
