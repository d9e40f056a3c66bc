// Sums the rows of a sparse gradient that share an index. There are no atomics, so the bits never vary.
#include "common.cuh"

// `order` sorts `rows`, stably. The thread at the first of a run of equal rows sums a column of that run.
// With `targets`, the sum goes to row k of `totals`, and targets[k] is its index, or -1 in the rest of the
// run. Without, it goes to the row that its index names.
extern "C" __global__ void sum_duplicate_rows(const Storage* grad, const Index* rows, const Index* order,
                                              Index count, Index row_size, Accumulator* totals,
                                              Index* targets) {
    const Index stride = Index(gridDim.x) * blockDim.x;
    for (Index i = Index(blockIdx.x) * blockDim.x + threadIdx.x; i < count * row_size; i += stride) {
        const Index k = i / row_size, column = i % row_size, row = rows[order[k]];
        const bool leads = k == 0 || rows[order[k - 1]] != row;
        if (targets && column == 0) targets[k] = leads ? row : -1;
        if (!leads) continue;
        double total = 0;
        for (Index next = k; next < count && rows[order[next]] == row; ++next) {
            total += load(grad + order[next] * row_size + column);
        }
        totals[(targets ? k : row) * row_size + column] = total;
    }
}
