// Adds up the partial weight gradients of the norms. A fixed order does what atomics would, reproducibly.
#include "columns.cuh"

// `terms` is (sheets, length, width), and `sums` is (sheets, splits, width).
extern "C" __global__ void column_sums(COLUMN_PARAMETERS, const Storage* terms, Accumulator* sums) {
    const ColumnPiece piece = THIS_COLUMN_PIECE;
    Accumulator totals[VECTOR] = {};
    piece.reduce(totals, PARTIALS, sums, Add(), [&](Index, Chunk chunk) {
        const Values values = read(terms, chunk);
        FOR_EACH_SLOT(k) totals[k] += values[k];
    });
}
