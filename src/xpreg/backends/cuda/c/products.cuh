/* The Gram matrix of some columns of [Z, W], for Z = √weights · [1, X − shift, y − shift] and
 * W = Z · matrix, in one read of the rows.
 *
 * The matrix is cut into cells of 16 × 16. A warp sums CELLS_PER_WARP of those on and above the
 * diagonal. Where there are warps to spare, groups of them take turns at the rows. Each group of
 * each block has a part of its own in the result, so no sum's order depends on timing.
 */

#define WARPS (THREADS / 32)
#define MOST_SIDE ((PITCH + 15) / 16)
#define CELLS_PER_WARP ((MOST_SIDE * (MOST_SIDE + 1) / 2 + WARPS - 1) / WARPS)
/* A sum in a register takes at most so many rows, and is then added to its part. */
#define ROWS_IN_A_SUM 4096

/* A lane's share of a cell: [a][b][c] is in row 8a + lane / 4, column 8b + 2 (lane % 4) + c. */
typedef double Share[2][2][2];

/* Add the products over four rows. `left` and `right` point to the first row's 16 columns. */
FUNCTION void add_four_rows(Share sums, const double *left, const double *right) {
    const int lane = threadIdx.x % 32;
#if __CUDA_ARCH__ >= 800
    /* The same on the tensor cores, in full float64. They take one value from each lane. */
    const int own = lane % 4 * PITCH + lane / 4;
    const double upper = left[own], lower = left[own + 8];
    UNROLLED(b, 2) {
        const double value = right[own + 8 * b];
#if __CUDA_ARCH__ >= 900
        asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 "
                     "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                     : "+d"(sums[0][b][0]), "+d"(sums[0][b][1]), "+d"(sums[1][b][0]),
                       "+d"(sums[1][b][1])
                     : "d"(upper), "d"(lower), "d"(value));
#else
        UNROLLED(a, 2) {
            asm volatile(
                "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                : "+d"(sums[a][b][0]), "+d"(sums[a][b][1])
                : "d"(a ? lower : upper), "d"(value));
        }
#endif
    }
#else
    UNROLLED(row, 4)
        UNROLLED(a, 2)
            UNROLLED(b, 2)
                UNROLLED(c, 2) {
                    const double first = left[row * PITCH + 8 * a + lane / 4];
                    sums[a][b][c] =
                        fma(first, right[row * PITCH + 8 * b + 2 * (lane % 4) + c], sums[a][b][c]);
                }
#endif
}

struct Cell {
    /* Its first row and column in the Gram matrix. */
    int top, left;
    int group;
    Share sums;

    /* Cells are numbered down the columns of the upper triangle, and then again for each group. */
    FUNCTION void assign(int number, int n_cells) {
        int row = number % n_cells, column = 0;
        while (row > column) row -= ++column;
        top = 16 * row, left = 16 * column, group = number / n_cells;
        UNROLLED(a, 2)
            UNROLLED(b, 2)
                UNROLLED(c, 2) sums[a][b][c] = 0;
    }

    FUNCTION void move_sums_to(double *gram, int width) {
        const int lane = threadIdx.x % 32;
        UNROLLED(a, 2)
            UNROLLED(b, 2)
                UNROLLED(c, 2) {
                    const int i = top + 8 * a + lane / 4, j = left + 8 * b + 2 * (lane % 4) + c;
                    if (i <= j && j < width) gram[j * (j + 1) / 2 + i] += sums[a][b][c];
                    sums[a][b][c] = 0;
                }
    }
};

FUNCTION void store_z(double *tile, const Reader &reader, double shift, bool weighted) {
    const int column = reader.column;
    auto row = [&](int load) { return tile + reader.row(load) * PITCH; };
    if (!weighted) {
        reader.each([&](int load, double value) {
            row(load)[column] = reader.has_row(load) ? value - shift : 0;
        });
        return;
    }
    if (column == 0) reader.each([&](int load, double weight) { row(load)[0] = weight; });
    __syncthreads();
    for (int i = threadIdx.x; i < TILE_ROWS; i += THREADS) tile[i * PITCH] = sqrt(tile[i * PITCH]);
    __syncthreads();
    if (column == 0) return;
    reader.each(
        [&](int load, double value) { row(load)[column] = (value - shift) * row(load)[0]; });
}

/* W = Z · matrix goes to the right of Z. */
FUNCTION void store_w(double *tile, int size, const double *matrix, int n_derived) {
    for (int entry = threadIdx.x; entry < TILE_ROWS * n_derived; entry += THREADS) {
        double *row = tile + entry / n_derived * PITCH, even = 0, odd = 0;
        const double *column = matrix + entry % n_derived;
        /* Left to pair the loads itself, the compiler reads a value of W as it is written. */
        for (int j = 0; j + 1 < size; j += 2) {
            even = fma(row[j], column[j * n_derived], even);
            odd = fma(row[j + 1], column[(j + 1) * n_derived], odd);
        }
        if (size % 2) even = fma(row[size - 1], column[(size - 1) * n_derived], even);
        row[size + entry % n_derived] = even + odd;
    }
}

/* A row [u, residual] of W becomes [u · residual / |1 − ‖u‖²|^(power / 2), whether ‖u‖ is 1]. */
FUNCTION void store_scores(double *W, int size, int power, double noise) {
    for (int i = threadIdx.x; i < TILE_ROWS; i += THREADS) {
        double *row = W + i * PITCH, complement = 1, factor = row[size];
        for (int j = 0; j < size; j++) complement = fma(-row[j], row[j], complement);
        if (power) factor /= power == 1 ? sqrt(fabs(complement)) : fabs(complement);
        for (int j = 0; j < size; j++) row[j] *= factor;
        row[size] = power && complement < noise;
    }
}

struct Products {
    /* W has `n_derived` columns, and the Gram matrix is of the last `width` of [Z, W]. */
    Size n_derived, width, n_groups;
    /* Unless this is negative, W holds scores. */
    Size leverage_power;
};

/* `constants` is [0, shift] and then the matrix. `parts` holds zeros, and gets packed triangles. */
KERNEL products(const char *X, const char *y, const char *weights, const Layout layout,
                const Products wanted, const double *constants, double noise, double *parts) {
    /* The last cell reaches past its row. What it sums there is never used. */
    __shared__ double tile[TILE_ROWS * PITCH + 16];
    for (int i = threadIdx.x; i < TILE_ROWS * PITCH + 16; i += THREADS) tile[i] = 0;

    const int size = 1 + layout.n_features + layout.n_targets, n_derived = wanted.n_derived;
    const int width = wanted.width, side = (width + 15) / 16, n_groups = wanted.n_groups;
    Cell cells[CELLS_PER_WARP];
    UNROLLED(i, CELLS_PER_WARP)
        cells[i].assign(threadIdx.x / 32 + i * WARPS, side * (side + 1) / 2);
    /* A warp with several cells is in the only group. */
    const int group = cells[0].group;

    Reader reader(layout, X, y, weights);
    const double shift = reader.column < 0 ? 0 : constants[reader.column];
    while (reader.height) {
        for (int turn = 0; turn < ROWS_IN_A_SUM * n_groups / TILE_ROWS && reader.height; turn++) {
            __syncthreads();
            store_z(tile, reader, shift, layout.weights.value);
            reader.fetch();
            __syncthreads();
            if (n_derived) {
                store_w(tile, size, constants + size, n_derived);
                __syncthreads();
            }
            if (wanted.leverage_power >= 0) {
                store_scores(tile + size, n_derived - 1, wanted.leverage_power, noise);
                __syncthreads();
            }
#pragma unroll 4
            for (int row = 4 * group; row < TILE_ROWS; row += 4 * n_groups) {
                const double *first = tile + row * PITCH + size + n_derived - width;
                UNROLLED(i, CELLS_PER_WARP) {
                    if (cells[i].group >= n_groups) continue;
                    add_four_rows(cells[i].sums, first + cells[i].top, first + cells[i].left);
                }
            }
        }
        UNROLLED(i, CELLS_PER_WARP) {
            if (cells[i].group >= n_groups) continue;
            const Size part = (Size)blockIdx.x * n_groups + group;
            cells[i].move_sums_to(parts + part * (width * (width + 1) / 2), width);
        }
    }
}
