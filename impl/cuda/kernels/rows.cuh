// Walking a dense (rows, length) array. Each row is cut into `splits` pieces of `span` elements, and each
// piece belongs to a team of threads: a power-of-two part of a warp, a warp, or the whole block.
#pragma once

#include "chunks.cuh"

// What `Rows.launch` in geometry.py passes first.
#define ROW_PARAMETERS Index rows, Index length, Index span, int splits, int team
#define THIS_ROW_PIECE RowPiece(rows, length, span, splits, team)

struct RowPiece {
    Index row;
    Index start, begin, end;  // in the array: where the row starts, and the piece's range
    int split, splits;
    int rank, team;  // this thread's number in its team, and the team's size
    bool exists;     // the last block has spare teams, which must still take part in shuffles

    __device__ RowPiece(Index rows, Index length, Index span, int splits, int team)
        : splits(splits), rank(threadIdx.x % team), team(team) {
        const Index piece = Index(blockIdx.x) * (blockDim.x / team) + threadIdx.x / team;
        exists = piece < rows * splits;
        row = exists ? piece / splits : 0;
        split = exists ? int(piece - row * splits) : 0;
        start = row * length;
        begin = start + split * span;
        end = exists ? lesser(begin + span, start + length) : begin;
    }

    __device__ bool leads_piece() const { return exists && rank == 0; }
    __device__ bool leads_row() const { return leads_piece() && split == 0; }

    // Chunks break at the array's vector boundaries, not the row's, so a row of any length has a short head,
    // an aligned body and a short tail.
    template <class Visit> __device__ void for_each_chunk(Visit visit) const {
        for (Index edge = (begin / VECTOR + rank) * VECTOR; edge < end; edge += team * VECTOR) {
            const Index at = greater(edge, begin);
            visit(Chunk{at, int(lesser(edge + VECTOR, end) - at)});
        }
    }

    template <class T, class Merge> __device__ T across_team(T value, Merge merge) const {
        return team > WARP ? block_reduce(value, merge) : warp_reduce(value, merge, team);
    }

    // Merges `of_chunk` over the whole row into `total`, which starts as the identity of `merge`.
    // Returns false after the PARTIALS stage, when there is no total yet.
    template <class T, class Merge, class OfChunk>
    __device__ bool reduce(T& total, int stage, T* partials, Merge merge, OfChunk of_chunk) const {
        if (stage == FINISH) {
            for (int other = rank; other < splits; other += team) {
                total = merge(total, partials[row * splits + other]);
            }
        } else {
            for_each_chunk([&](Chunk chunk) { total = merge(total, of_chunk(chunk)); });
        }
        total = across_team(total, merge);
        if (stage == PARTIALS && leads_piece()) partials[row * splits + split] = total;
        return stage != PARTIALS;
    }
};
