// Walking a dense (sheets, length, width) array down its columns. A thread keeps one chunk of columns.
// A team is `lanes` threads side by side, which read a line of memory together, times `depth` such layers,
// which take rows in turn. The length is cut into `splits` pieces of `span` rows, each with its own team.
#pragma once

#include "chunks.cuh"

constexpr int LARGEST_BLOCK = 256;  // as in geometry.py

// What `Columns.launch` in geometry.py passes first.
#define COLUMN_PARAMETERS \
    Index sheets, Index length, Index width, Index span, int splits, int lanes, int depth
#define THIS_COLUMN_PIECE ColumnPiece(sheets, length, width, span, splits, lanes, depth)

struct ColumnPiece {
    Index sheet, length, width;
    Index begin, end;  // the piece's rows
    Chunk columns;     // empty for a spare thread, which must still reach the barriers
    int split, splits;
    int lanes, layer, depth;

    __device__ ColumnPiece(Index sheets, Index length, Index width, Index span, int splits, int lanes,
                           int depth)
        : length(length), width(width), splits(splits), lanes(lanes), depth(depth) {
        const int team = lanes * depth;
        const Index tiles = (width + lanes * VECTOR - 1) / (lanes * VECTOR);
        const Index piece = Index(blockIdx.x) * (blockDim.x / team) + threadIdx.x / team;
        const Index band = piece / tiles;
        sheet = band / splits;
        split = int(band - sheet * splits);
        layer = threadIdx.x % team / lanes;
        const Index first = ((piece - band * tiles) * lanes + threadIdx.x % lanes) * VECTOR;
        const bool exists = sheet < sheets && first < width;
        columns = exists ? Chunk{first, int(lesser<Index>(VECTOR, width - first))} : Chunk{0, 0};
        begin = split * span;
        end = exists ? lesser(begin + span, length) : begin;
    }

    template <class Visit> __device__ void for_each_row(Visit visit) const {
        for (Index row = begin + layer; row < end; row += depth) {
            visit(row, Chunk{(sheet * length + row) * width + columns.at, columns.count});
        }
    }

    // Where this thread's first column is, in partial results of shape (sheets, splits, width).
    __device__ Index partial(int of_split) const { return (sheet * splits + of_split) * width + columns.at; }

    __device__ bool writes_partial(int k) const { return layer == 0 && k < columns.count; }

    // Merges each column across the layers, as a tree. Every thread of the block must call, at most once.
    template <class T, class Merge> __device__ void across_layers(T (&totals)[VECTOR], Merge merge) const {
        __shared__ T cells[VECTOR][LARGEST_BLOCK];
        if (depth == 1) return;
        const int self = threadIdx.x;
        FOR_EACH_SLOT(k) cells[k][self] = totals[k];
        __syncthreads();
        for (int reach = depth / 2; reach > 0; reach /= 2) {
            if (layer < reach) {
                FOR_EACH_SLOT(k) cells[k][self] = merge(cells[k][self], cells[k][self + reach * lanes]);
            }
            __syncthreads();
        }
        FOR_EACH_SLOT(k) totals[k] = cells[k][self - layer * lanes];
    }

    // As `RowPiece::reduce`, for each column. `add_row` updates `totals` with one row's chunk.
    template <class T, class Merge, class AddRow>
    __device__ bool reduce(T (&totals)[VECTOR], int stage, T* partials, Merge merge, AddRow add_row) const {
        if (stage == FINISH) {
            for (int other = layer; other < splits; other += depth) {
                FOR_EACH_SLOT(k) {
                    if (k < columns.count) totals[k] = merge(totals[k], partials[partial(other) + k]);
                }
            }
        } else {
            for_each_row(add_row);
        }
        across_layers(totals, merge);
        if (stage == PARTIALS) {
            FOR_EACH_SLOT(k) if (writes_partial(k)) partials[partial(split) + k] = totals[k];
        }
        return stage != PARTIALS;
    }
};
