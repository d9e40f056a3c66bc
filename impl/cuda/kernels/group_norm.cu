// group_norm, on channels-first and on channels-last memory. A group has `per_group` channels.
//
// Backward, both layouts first sum over positions, for each sample and channel. Those sums give dscale and
// dbias when added over samples, and the means that dx needs when added over a group, so x is read twice.
#include "columns.cuh"
#include "rows.cuh"
#include "standardise.cuh"

// ---- Channels first: a row is a group, or in `plane_sums` one channel ----

// Which channel each element of a chunk belongs to. One division serves the whole chunk.
struct ChunkChannels {
    Index first, position, positions;
    int count;

    __device__ ChunkChannels(Index first_of_group, Index within_group, int count, Index positions)
        : positions(positions), count(count) {
        const Index plane = within_group / positions;
        first = first_of_group + plane;
        position = within_group - plane * positions;
    }

    __device__ Values of(Weights weights) const {
        Values values = repeated(weights.at(first));
        if (position + count <= positions) return values;
        Index channel = first, next_plane = positions - position;
        FOR_EACH_SLOT(k) {
            if (k == next_plane) {
                ++channel;
                next_plane += positions;
            }
            if (k < count) values[k] = weights.at(channel);
        }
        return values;
    }
};

extern "C" __global__ void normalise_groups(ROW_PARAMETERS, int stage, Moments* partials, Index groups,
                                            Index per_group, Index positions, const Storage* x,
                                            const void* scale, int scale_is_wide, const void* bias,
                                            int bias_is_wide, double epsilon, Storage* y, Accumulator* mean,
                                            Accumulator* variance, double* statistics) {
    const RowPiece piece = THIS_ROW_PIECE;
    Moments moments = {0, 0, 0};
    const auto of_chunk = [&](Chunk chunk) { return moments_of(read(x, chunk), chunk.count); };
    if (!piece.reduce(moments, stage, partials, MergeMoments(), of_chunk)) return;

    const Standardiser standardise = standardiser_for(moments, epsilon);
    if (piece.leads_row()) save_statistics(mean, variance, statistics, piece.row, moments, standardise);
    const Index first_channel = piece.row % groups * per_group;
    piece.for_each_chunk([&](Chunk chunk) {
        const ChunkChannels channels(first_channel, chunk.at - piece.start, chunk.count, positions);
        const Values gain = channels.of(scale_from(scale, scale_is_wide));
        const Values shift = channels.of(bias_from(bias, bias_is_wide));
        Values values = read(x, chunk);
        FOR_EACH_SLOT(k) values[k] = standardise(values[k]) * gain[k] + shift[k];
        write(y, chunk, values);
    });
}

// `dscale` and `dbias` are (samples, splits, channels), as in `channel_sums`.
extern "C" __global__ void plane_sums(ROW_PARAMETERS, Index groups, Index per_group, const Storage* dy,
                                      const Storage* x, const double* statistics, Accumulator* dscale,
                                      Accumulator* dbias) {
    const RowPiece piece = THIS_ROW_PIECE;
    const Standardiser standardise = saved_standardiser(statistics, piece.row / per_group);
    Sums sums = {0, 0};
    piece.for_each_chunk([&](Chunk chunk) {
        const Values d = read(dy, chunk), values = read(x, chunk);
        FOR_EACH_SLOT(k) if (k < chunk.count) sums.add(d[k], standardise(values[k]));
    });
    sums = piece.across_team(sums, Add());
    if (!piece.leads_piece()) return;

    const Index channels = groups * per_group;
    const Index at = (piece.row / channels * splits + piece.split) * channels + piece.row % channels;
    dscale[at] = sums.projected;
    dbias[at] = sums.plain;
}

extern "C" __global__ void group_input_gradient(ROW_PARAMETERS, Index groups, Index per_group,
                                                Index positions, const Storage* dy, const Storage* x,
                                                const double* statistics, const Sums* group_means,
                                                const void* scale, int scale_is_wide, Storage* dx) {
    const RowPiece piece = THIS_ROW_PIECE;
    const Standardiser standardise = saved_standardiser(statistics, piece.row);
    const Sums means = group_means[piece.row];
    const Index first_channel = piece.row % groups * per_group;
    piece.for_each_chunk([&](Chunk chunk) {
        const ChunkChannels channels(first_channel, chunk.at - piece.start, chunk.count, positions);
        const Values gain = channels.of(scale_from(scale, scale_is_wide)), d = read(dy, chunk);
        Values values = read(x, chunk);
        FOR_EACH_SLOT(k) values[k] = input_gradient(d[k] * gain[k], values[k], standardise, means);
        write(dx, chunk, values);
    });
}

// ---- Channels last: a sheet is a sample, and a column is a channel ----

// The number of slot k's group among those of all samples. A spare slot gets one that is safe to read.
__device__ inline Index group_of(const ColumnPiece& piece, int k, Index per_group) {
    return k < piece.columns.count ? (piece.sheet * piece.width + piece.columns.at + k) / per_group : 0;
}

// Welford's update. A thread's columns share their count, and so one division.
extern "C" __global__ void channel_moments(COLUMN_PARAMETERS, const Storage* x, Moments* partials) {
    const ColumnPiece piece = THIS_COLUMN_PIECE;
    Moments moments[VECTOR] = {};
    piece.reduce(moments, PARTIALS, partials, MergeMoments(), [&](Index, Chunk chunk) {
        const Values values = read(x, chunk);
        const Accumulator count = moments[0].count + 1, share = 1 / count;
        FOR_EACH_SLOT(k) {
            const Accumulator gap = values[k] - moments[k].mean, mean = moments[k].mean + gap * share;
            moments[k] = {count, mean, moments[k].spread + gap * (values[k] - mean)};
        }
    });
}

extern "C" __global__ void normalise_channels(COLUMN_PARAMETERS, Index per_group, const Storage* x,
                                              const double* statistics, const void* scale, int scale_is_wide,
                                              const void* bias, int bias_is_wide, Storage* y) {
    const ColumnPiece piece = THIS_COLUMN_PIECE;
    const Values gain = scale_from(scale, scale_is_wide).at(piece.columns);
    const Values shift = bias_from(bias, bias_is_wide).at(piece.columns);
    Standardiser standardise[VECTOR];
    FOR_EACH_SLOT(k) standardise[k] = saved_standardiser(statistics, group_of(piece, k, per_group));
    piece.for_each_row([&](Index, Chunk chunk) {
        Values values = read(x, chunk);
        FOR_EACH_SLOT(k) values[k] = standardise[k](values[k]) * gain[k] + shift[k];
        write(y, chunk, values);
    });
}

extern "C" __global__ void channel_sums(COLUMN_PARAMETERS, Index per_group, const Storage* dy,
                                        const Storage* x, const double* statistics, Accumulator* dscale,
                                        Accumulator* dbias) {
    const ColumnPiece piece = THIS_COLUMN_PIECE;
    Standardiser standardise[VECTOR];
    FOR_EACH_SLOT(k) standardise[k] = saved_standardiser(statistics, group_of(piece, k, per_group));
    Sums sums[VECTOR] = {};
    piece.for_each_row([&](Index, Chunk chunk) {
        const Values d = read(dy, chunk), values = read(x, chunk);
        FOR_EACH_SLOT(k) sums[k].add(d[k], standardise[k](values[k]));
    });
    piece.across_layers(sums, Add());
    FOR_EACH_SLOT(k) {
        if (!piece.writes_partial(k)) continue;
        dscale[piece.partial(piece.split) + k] = sums[k].projected;
        dbias[piece.partial(piece.split) + k] = sums[k].plain;
    }
}

extern "C" __global__ void channel_input_gradient(COLUMN_PARAMETERS, Index per_group, const Storage* dy,
                                                  const Storage* x, const double* statistics,
                                                  const Sums* group_means, const void* scale,
                                                  int scale_is_wide, Storage* dx) {
    const ColumnPiece piece = THIS_COLUMN_PIECE;
    const Values gain = scale_from(scale, scale_is_wide).at(piece.columns);
    Standardiser standardise[VECTOR];
    Sums means[VECTOR];
    FOR_EACH_SLOT(k) {
        const Index group = group_of(piece, k, per_group);
        standardise[k] = saved_standardiser(statistics, group);
        means[k] = group_means[group];
    }
    piece.for_each_row([&](Index, Chunk chunk) {
        const Values d = read(dy, chunk);
        Values values = read(x, chunk);
        FOR_EACH_SLOT(k) values[k] = input_gradient(d[k] * gain[k], values[k], standardise[k], means[k]);
        write(dx, chunk, values);
    });
}

// ---- From channels to groups: a row is one group's share of partials (samples, parts, channels) ----

template <class Visit>
__device__ inline void for_each_partial(const RowPiece& piece, Index groups, Index per_group, Index parts,
                                        Visit visit) {
    if (!piece.exists) return;
    const Index sample = piece.row / groups, first_channel = piece.row % groups * per_group;
    for (Index term = piece.rank; term < parts * per_group; term += piece.team) {
        const Index channel = first_channel + term % per_group;
        visit((sample * parts + term / per_group) * groups * per_group + channel, channel);
    }
}

extern "C" __global__ void group_statistics(ROW_PARAMETERS, Index groups, Index per_group, Index parts,
                                            const Moments* partials, double epsilon, Accumulator* mean,
                                            Accumulator* variance, double* statistics) {
    const RowPiece piece = THIS_ROW_PIECE;
    const MergeMoments merge{};
    Moments moments = {0, 0, 0};
    for_each_partial(piece, groups, per_group, parts,
                     [&](Index at, Index) { moments = merge(moments, partials[at]); });
    moments = piece.across_team(moments, merge);
    if (piece.leads_row()) {
        save_statistics(mean, variance, statistics, piece.row, moments, standardiser_for(moments, epsilon));
    }
}

extern "C" __global__ void group_gradient_means(ROW_PARAMETERS, Index groups, Index per_group, Index parts,
                                                Index positions, const Accumulator* dscale,
                                                const Accumulator* dbias, const void* scale,
                                                int scale_is_wide, Sums* group_means) {
    const RowPiece piece = THIS_ROW_PIECE;
    Sums sums = {0, 0};
    for_each_partial(piece, groups, per_group, parts, [&](Index at, Index channel) {
        const Accumulator gain = scale_from(scale, scale_is_wide).at(channel);
        sums = sums + Sums{gain * dbias[at], gain * dscale[at]};
    });
    sums = piece.across_team(sums, Add());
    if (piece.leads_row()) group_means[piece.row] = sums.divided_by(per_group * positions);
}
