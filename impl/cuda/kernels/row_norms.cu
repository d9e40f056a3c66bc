// layer_norm and rms_norm. x is (rows, length), and each column has its own scale and bias.
#include "columns.cuh"
#include "rows.cuh"
#include "standardise.cuh"

__device__ inline Chunk columns_of(const RowPiece& piece, Chunk chunk) {
    return {chunk.at - piece.start, chunk.count};
}

__device__ inline void write_normalised(const RowPiece& piece, const Storage* x, Standardiser standardise,
                                        Weights scale, Weights bias, Storage* y) {
    piece.for_each_chunk([&](Chunk chunk) {
        const Values gain = scale.at(columns_of(piece, chunk)), shift = bias.at(columns_of(piece, chunk));
        Values values = read(x, chunk);
        FOR_EACH_SLOT(k) values[k] = standardise(values[k]) * gain[k] + shift[k];
        write(y, chunk, values);
    });
}

extern "C" __global__ void layer_norm(ROW_PARAMETERS, int stage, Moments* partials, const Storage* x,
                                      const void* scale, int scale_is_wide, const void* bias,
                                      int bias_is_wide, double epsilon, Storage* y, Accumulator* mean,
                                      Accumulator* variance, double* statistics) {
    const RowPiece piece = THIS_ROW_PIECE;
    Moments moments = {0, 0, 0};
    const auto of_chunk = [&](Chunk chunk) { return moments_of(read(x, chunk), chunk.count); };
    if (!piece.reduce(moments, stage, partials, MergeMoments(), of_chunk)) return;

    const Standardiser standardise = standardiser_for(moments, epsilon);
    if (piece.leads_row()) save_statistics(mean, variance, statistics, piece.row, moments, standardise);
    const Weights gain = scale_from(scale, scale_is_wide), shift = bias_from(bias, bias_is_wide);
    write_normalised(piece, x, standardise, gain, shift, y);
}

extern "C" __global__ void rms_norm(ROW_PARAMETERS, int stage, Accumulator* partials, const Storage* x,
                                    const void* scale, int scale_is_wide, double epsilon, Storage* y,
                                    double* inverse_rms) {
    const RowPiece piece = THIS_ROW_PIECE;
    Accumulator squares = 0;
    const auto of_chunk = [&](Chunk chunk) {
        const Values values = read(x, chunk);
        Accumulator sum = 0;
        FOR_EACH_SLOT(k) sum += values[k] * values[k];
        return sum;
    };
    if (!piece.reduce(squares, stage, partials, Add(), of_chunk)) return;

    const Standardiser standardise = {0, inverse_root(squares / Accumulator(length), epsilon)};
    if (piece.leads_row()) inverse_rms[piece.row] = standardise.inverse_std;
    write_normalised(piece, x, standardise, scale_from(scale, scale_is_wide), bias_from(nullptr, 0), y);
}

// In the backward pass, rms_norm is a layer_norm that is not centred.
__device__ inline Standardiser saved_for_row(const double* statistics, int is_centred, Index row) {
    return is_centred ? saved_standardiser(statistics, row) : Standardiser{0, Accumulator(statistics[row])};
}

extern "C" __global__ void row_input_gradient(ROW_PARAMETERS, int stage, Sums* partials, const Storage* dy,
                                              const Storage* x, const double* statistics, int is_centred,
                                              const void* scale, int scale_is_wide, Storage* dx) {
    const RowPiece piece = THIS_ROW_PIECE;
    const Standardiser standardise = saved_for_row(statistics, is_centred, piece.row);
    const auto scaled_cotangent = [&](Chunk chunk) {
        const Values gain = scale_from(scale, scale_is_wide).at(columns_of(piece, chunk));
        Values d = read(dy, chunk);
        FOR_EACH_SLOT(k) d[k] *= gain[k];
        return d;
    };
    Sums sums = {0, 0};
    const auto of_chunk = [&](Chunk chunk) {
        const Values d = scaled_cotangent(chunk), values = read(x, chunk);
        Sums of_these = {0, 0};
        FOR_EACH_SLOT(k) if (k < chunk.count) of_these.add(d[k], standardise(values[k]));
        return of_these;
    };
    if (!piece.reduce(sums, stage, partials, Add(), of_chunk)) return;

    Sums means = sums.divided_by(length);
    if (!is_centred) means.plain = 0;
    piece.for_each_chunk([&](Chunk chunk) {
        const Values d = scaled_cotangent(chunk);
        Values values = read(x, chunk);
        FOR_EACH_SLOT(k) values[k] = input_gradient(d[k], values[k], standardise, means);
        write(dx, chunk, values);
    });
}

// x is one sheet. `dscale` and `dbias` get a row for each split, for column_sums.cu to add up.
extern "C" __global__ void row_weight_gradients(COLUMN_PARAMETERS, const Storage* dy, const Storage* x,
                                                const double* statistics, int is_centred, Accumulator* dscale,
                                                Accumulator* dbias) {
    const ColumnPiece piece = THIS_COLUMN_PIECE;
    Sums sums[VECTOR] = {};
    piece.for_each_row([&](Index row, Chunk chunk) {
        const Standardiser standardise = saved_for_row(statistics, is_centred, row);
        const Values d = read(dy, chunk), values = read(x, chunk);
        FOR_EACH_SLOT(k) sums[k].add(d[k], standardise(values[k]));
    });
    piece.across_layers(sums, Add());
    FOR_EACH_SLOT(k) {
        if (!piece.writes_partial(k)) continue;
        dscale[piece.partial(piece.split) + k] = sums[k].projected;
        dbias[piece.partial(piece.split) + k] = sums[k].plain;
    }
}
