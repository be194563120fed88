/* Shift, weight and Gram in one read of the rows:
 * Z = √weights · [1, X − shift, y − shift] = [F, Y].
 *
 * `products` has a row for each column of [F, U], or of U alone, and a column for each of [F, W],
 * or of W alone. `squares` is the diagonal of EᵀE. Without a matrix, U is empty and E is Y.
 */

/* A cell is STRIP × PANEL products, whose sums fill the registers. */
#define CELL (STRIP * PANEL)
/* The cells' sums go into the result after this many tiles, so that no sum has many terms. */
#define TILES_PER_SUM 32
/* So many columns of a tile stay in the second-level cache while all the panels pass. */
#define BAND 192
/* Up to so many columns, packing takes half the time, and memory must not stand idle in it. */
#define NARROW (2 * LANES)

/* The products of the tile's columns i and j ≥ i, for top ≤ i < bottom and left ≤ j < right. */
typedef struct {
    Size top, bottom, left, right;
} Wanted;

typedef struct {
    Size i, j;
} Corner;

/* In the order in which to compute them. `corners` may be NULL, to count them. */
FUNCTION Size list_cells(Wanted wanted, Corner *corners) {
    Size count = 0;
    for (Size band = wanted.top; band < wanted.bottom; band += BAND) {
        for (Size j = wanted.left; j < wanted.right; j += PANEL) {
            Size end = least(least(band + BAND, wanted.bottom), j + PANEL);
            for (Size i = band; i < end; i += STRIP, count++) {
                if (corners) corners[count] = (Corner){i, j};
            }
        }
    }
    return count;
}

/* In place: each column's floats take the first half of its room. */
FUNCTION void round_to_floats(const Tile *tile, Size n_columns) {
    typedef float Half __attribute__((vector_size(4 * LANES)));
    for (Size j = 0; j < n_columns; j++) {
        double *column = tile_column(tile, j);
        for (Size i = 0; i < tile->height; i += LANES) {
            Half floats = __builtin_convertvector(load(column + i), Half);
            memcpy(column + i / 2, &floats, sizeof floats);
        }
    }
}

/* Declares `sums`, a vector of each of the cell's products over the first `length` doubles' room.
 */
#define SUM_PRODUCTS(Lanes, multiply_add, length)                                                  \
    const double *a = tile_column(tile, corner.i), *b = tile_column(tile, corner.j);               \
    Lanes sums[CELL], panel[PANEL], column;                                                        \
    UNROLLED(k, CELL) sums[k] = (Lanes){0};                                                        \
    for (Size row = 0; row < (length); row += LANES) {                                             \
        UNROLLED(j, PANEL) panel[j] = (Lanes)load(b + j * tile->pitch + row);                      \
        UNROLLED(i, STRIP) {                                                                       \
            column = (Lanes)load(a + i * tile->pitch + row);                                       \
            UNROLLED(j, PANEL) {                                                                   \
                sums[i * PANEL + j] = multiply_add(column, panel[j], sums[i * PANEL + j]);         \
            }                                                                                      \
        }                                                                                          \
    }

INLINE void add_lane_sums(const Vector sums[CELL], double *cell) {
    UNROLLED(k, CELL / LANES) {
        store(cell + k * LANES, load(cell + k * LANES) + lane_sums(sums + k * LANES));
    }
}

INLINE void add_cell(const Tile *tile, Corner corner, double *cell) {
    SUM_PRODUCTS(Vector, fused, tile->height)
    add_lane_sums(sums, cell);
}

INLINE void add_cell_of_floats(const Tile *tile, Corner corner, double *cell) {
    SUM_PRODUCTS(Floats, fused_floats, tile->height / 2)
    Vector widened[CELL];
    UNROLLED(k, CELL) widened[k] = add_halves(sums[k]);
    add_lane_sums(widened, cell);
}

/* Adds the cell to `products`, on both sides of the diagonal, and clears it. */
INLINE void empty_cell(Wanted wanted, Corner corner, double *cell, double *products) {
    const Size width = wanted.right - wanted.left;
    for (Size i = corner.i; i < least(corner.i + STRIP, wanted.bottom); i++) {
        for (Size j = greatest(i, corner.j); j < least(corner.j + PANEL, wanted.right); j++) {
            double *sum = products + (i - wanted.top) * width + (j - wanted.left);
            *sum += cell[(i - corner.i) * PANEL + (j - corner.j)];
            if (i >= wanted.left && j < wanted.bottom) {
                products[(j - wanted.top) * width + (i - wanted.left)] = *sum;
            }
        }
    }
    memset(cell, 0, CELL * sizeof *cell);
}

/* W += F · matrix, in `count` columns of W from `first` on. */
INLINE void project_columns(const Tile *tile, Size split, const double *matrix, Size width,
                            Size first, const int count, Lookahead *ahead) {
    double *W = tile_column(tile, split + first);
    for (Size row = 0; row < tile->height; row += STRIP * LANES) {
        Vector sums[PANEL][STRIP];
        fetch(ahead);
        UNROLLED(j, count)
            UNROLLED(v, STRIP) sums[j][v] = splat(0);
        for (Size i = 0; i < split; i++) {
            const double *column = tile_column(tile, i) + row;
            UNROLLED(j, count) {
                Vector factor = splat(matrix[i * width + first + j]);
                UNROLLED(v, STRIP) sums[j][v] = fused(load(column + v * LANES), factor, sums[j][v]);
            }
        }
        UNROLLED(j, count)
            UNROLLED(v, STRIP) {
                double *to = W + j * tile->pitch + row + v * LANES;
                store(to, load(to) + sums[j][v]);
            }
    }
}

FUNCTION void project(const Tile *tile, Size split, const Measurement *plan, Size width,
                      Lookahead *ahead) {
    const double *matrix = plan->matrix;
    memset(tile_column(tile, split), 0, (size_t)(8 * plan->n_directions * tile->pitch));
    Size j = 0;
    for (; j + PANEL <= width; j += PANEL) {
        project_columns(tile, split, matrix, width, j, PANEL, ahead);
    }
    for (; j + 2 <= width; j += 2) project_columns(tile, split, matrix, width, j, 2, ahead);
    if (j < width) project_columns(tile, split, matrix, width, j, 1, ahead);
}

/* Tall tiles repay each cell's sum over its lanes. With few cells, staying in the cache counts. */
INLINE Size best_tile_rows(const Measurement *plan, Wanted wanted) {
    if (wanted.right - wanted.left <= PANEL && wanted.right > BAND) return 64;
    if (wanted.right <= NARROW) return 128;
    return plan->in_float32 ? 384 : 256;
}

FUNCTION bool moments(const Rows *rows, const Measurement *plan, double *products,
                      double *squares) {
    const Size split = 1 + rows->X.n_columns, n_targets = rows->y.n_columns;
    const Size targets = split + plan->n_directions, of_W = plan->n_directions + n_targets;
    const Wanted wanted = {
        .top = plan->products == OWN_PRODUCTS ? split : 0,
        .bottom = targets,
        .left = plan->products == ALL_PRODUCTS ? 0 : split,
        .right = split + of_W,
    };

    const Size all_cells = list_cells(wanted, NULL),
               first_cell = all_cells * plan->share / plan->n_shares;
    const Size n_cells = all_cells * (plan->share + 1) / plan->n_shares - first_cell;
    const Size n_squares = plan->share == 0 ? n_targets : 0;
    const Size tile_rows = least(best_tile_rows(plan, wanted), rows->n_rows);
    Tile tile = {.pitch = tile_pitch(tile_rows)};
    /* The last cells reach past the last column, into zeros. */
    tile.values = zeros((wanted.right + STRIP + PANEL) * tile.pitch);
    double *cells = zeros(n_cells * CELL + n_targets);
    Corner *corners = malloc(sizeof(Corner) * (size_t)(all_cells + 1));
    Lookahead ahead = {.runs = new_runs(rows)};
    if (wanted.right <= NARROW) tile.ahead = &ahead;
    const bool has_memory = tile.values && cells && corners && ahead.runs;
    if (!has_memory) goto done;
    double *recent_squares = cells + n_cells * CELL;

    list_cells(wanted, corners);
    for (Size first = 0, number = 1; first < rows->n_rows; first += tile_rows, number++) {
        move_tile(&tile, first, least(tile_rows, rows->n_rows - first));
        look_ahead(&ahead, rows, first + tile_rows, tile_rows);
        pack_augmented(rows, plan->shift, &tile, targets);
        if (plan->matrix) project(&tile, split, plan, of_W, &ahead);
        for (Size t = 0; t < n_squares; t++) {
            const double *column = tile_column(&tile, targets + t);
            recent_squares[t] += dot(column, column, tile.height);
        }
        if (plan->in_float32) round_to_floats(&tile, wanted.right);
        for (Size c = 0; c < n_cells; c++) {
            fetch(&ahead);
            if (plan->in_float32) {
                add_cell_of_floats(&tile, corners[first_cell + c], cells + c * CELL);
            } else {
                add_cell(&tile, corners[first_cell + c], cells + c * CELL);
            }
        }
        if (number % TILES_PER_SUM && first + tile_rows < rows->n_rows) continue;
        for (Size c = 0; c < n_cells; c++)
            empty_cell(wanted, corners[first_cell + c], cells + c * CELL, products);
        for (Size t = 0; t < n_squares; t++) {
            squares[t] += recent_squares[t];
            recent_squares[t] = 0;
        }
    }

done:
    free(tile.values);
    free(cells);
    free(corners);
    free(ahead.runs);
    return has_memory;
}
