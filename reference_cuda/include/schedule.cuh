// Which tiles, and which steps of K, each worker of a persistent grid takes.
//
// Whole waves come first: every worker takes a tile and walks all of K, in step with the others, so that they share A
// and B in L2. The tiles left over would keep only some workers busy. Each gets an owner, who walks the head of its K;
// the idle workers become helpers, who divide the tails among themselves and hand the owners their partial sums.
#pragma once

#include "matrix.cuh"

// A run of steps in one tile.
struct Piece {
    int tile, begin, end;
    int first_slot, slots;  // the partial sums that it writes (a helper) or adds (an owner)

    __host__ __device__ bool helps() const { return begin > 0; }
};

struct Schedule {
    int tiles_down, tiles_across, group, steps, workers;
    int whole_tiles;  // the rest are shared
    int helpers = 0;  // they are the first workers, so that an owner never waits for one that has yet to start
    int tail = 0;     // the steps of each shared tile that helpers take
    int share = 0;    // the steps that one helper takes

    // `handover` is the time to read one tile of partial sums, in steps; writing takes twice that. 0 shares no tiles.
    Schedule(int tiles_down, int tiles_across, int group, int steps, int most_workers, int handover)
        : tiles_down(tiles_down),
          tiles_across(tiles_across),
          group(group),
          steps(steps),
          workers(most_workers),
          whole_tiles(tiles_down * tiles_across) {
        const int left_over = whole_tiles % workers;
        int shortest = steps;
        for (int count = 1; handover && left_over && count <= workers - left_over; count++) {
            const bool uneven = count % left_over && left_over % count;
            const int writes = ceil_div(left_over, count) + uneven, reads = ceil_div(count, left_over) + uneven;
            // Helpers should have written their sums by the time that the owners want them.
            int length = int64_t(count) * (steps - writes * 2 * handover) / (left_over + count);
            length -= length % ceil_div(count, left_over);
            const int time = steps - length + reads * handover;
            if (length <= 0 || time >= shortest) continue;
            shortest = time;
            helpers = count;
            tail = length;
        }
        if (helpers) {
            share = ceil_div(left_over * tail, helpers);
            whole_tiles -= left_over;
            if (!whole_tiles) workers = helpers + left_over;
        } else {
            workers = min(workers, whole_tiles);
        }
    }

    // Tiles go down a band of `group` rows, column by column, and back through the next band. So a wave covers a near
    // square, which needs the least of A and B, and starts on what the last one left in L2.
    __host__ __device__ Origin place(int tile) const {
        const int band = tile / (group * tiles_across), within = tile % (group * tiles_across);
        const int rows = min(group, tiles_down - band * group), col = within / rows;
        return {band * group + within % rows, band % 2 ? tiles_across - 1 - col : col};
    }

    // The worker's piece on this turn. False when it has none left.
    __host__ __device__ bool find(int worker, int turn, Piece& piece) const {
        piece = {turn * workers + worker, 0, steps, 0, 0};
        if (piece.tile < whole_tiles) return true;
        if (!helpers) return false;

        // Lay the tails end to end: helper h takes the h-th share of that line. Each stretch of it that has one helper
        // and one tile gets a slot of its own, numbered by their sum.
        const int later = turn - whole_tiles / workers, shared_tiles = tiles_down * tiles_across - whole_tiles;
        if (worker >= helpers) {
            const int owned = worker - helpers, first = owned * tail / share, last = ((owned + 1) * tail - 1) / share;
            piece = {whole_tiles + owned, 0, steps - tail, owned + first, last - first + 1};
            return later == 0 && owned < shared_tiles;
        }
        const int helped = worker * share / tail + later;
        const int begin = max(worker * share - helped * tail, 0), end = min((worker + 1) * share - helped * tail, tail);
        piece = {whole_tiles + helped, steps - tail + begin, steps - tail + end, helped + worker, 1};
        return helped < shared_tiles && begin < end;
    }
};
