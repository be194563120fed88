/* Refinement's gradient, Fᵀ · weights · (y − shift − F · parameters) for F = [1, X − shift].
 *
 * Every value is a pair of doubles, and every sum is compensated, which keeps about 100 bits.
 */

#define GRADIENT_TILE_ROWS 128

/* The unevaluated sum high + low. */
typedef struct {
    Vector high, low;
} Pair;

/* TwoSum: high = fl(a + b), and high + low = a + b exactly. */
INLINE Pair two_sum(Vector a, Vector b) {
    Vector total = a + b, from_b = total - a;
    return (Pair){total, (a - (total - from_b)) + (b - from_b)};
}

/* sum + a · b. One fused step gives both TwoSum's error in the product, and the product's own. */
INLINE Pair add_product(Pair sum, Pair a, Pair b) {
    Vector total = sum.high + a.high * b.high, from_product = total - sum.high;
    Vector error = fused(a.high, b.high, -from_product);
    error = fused(a.low, b.high, fused(a.high, b.low, error));
    return (Pair){total, sum.low + ((sum.high - (total - from_product)) + error)};
}

INLINE Pair negated(const double *high, const double *low, Size at) {
    return (Pair){splat(-high[at]), splat(-low[at])};
}

/* The tile's columns are the weights, X, y and `used`, which is 1 in rows that have weight. */
FUNCTION void pack_used_rows(const Rows *rows, const Tile *tile) {
    const Size split = 1 + rows->X.n_columns;
    double *weights = tile_column(tile, 0), *used = NULL;
    pack_weights(rows, *tile, 0);
    if (rows->weights.n_columns) { /* A row without weight may hold values that would overflow. */
        used = tile_column(tile, split + rows->y.n_columns);
        for (Size i = 0; i < tile->height; i += LANES) {
            store(used + i, choose(load(weights + i) > 0, splat(1), splat(0)));
        }
    }
    pack(&rows->X, (Change){NULL, used}, *tile, 1);
    pack(&rows->y, (Change){NULL, used}, *tile, split);
}

/* One strip of rows, for one target. `F` is room for the strip of X − shift. */
INLINE void add_strip(const Tile *tile, Size row, Size split, Size target, Size n_targets,
                      const double *shift, const double *high, const double *low, Pair (*F)[STRIP],
                      Pair *sums, Vector *rss, Lookahead *ahead) {
    const Pair zero = {splat(0), splat(0)}, one = {splat(1), splat(0)};
    Pair residual[STRIP], weighted[STRIP];
    UNROLLED(v, STRIP) {
        Vector y = load(tile_column(tile, split + target) + row + v * LANES);
        residual[v] = two_sum(y, splat(-shift[split - 1 + target]));
        residual[v] = add_product(residual[v], one, negated(high, low, target));
    }
    for (Size j = 1; j < split; j++) {
        if (j % 16 == 1) fetch(ahead);
        Pair slope = negated(high, low, j * n_targets + target);
        UNROLLED(v, STRIP) {
            F[j][v] = two_sum(load(tile_column(tile, j) + row + v * LANES), splat(-shift[j - 1]));
            residual[v] = add_product(residual[v], F[j][v], slope);
        }
    }
    Vector squares = splat(0);
    UNROLLED(v, STRIP) {
        Pair weight = {load(tile_column(tile, 0) + row + v * LANES), splat(0)};
        residual[v] = two_sum(residual[v].high, residual[v].low);
        weighted[v] = add_product(zero, weight, residual[v]);
        squares = fused(weighted[v].high, residual[v].high, squares);
        sums[0] = add_product(sums[0], one, weighted[v]);
    }
    *rss += squares;
    for (Size j = 1; j < split; j++) {
        if (j % 16 == 1) fetch(ahead);
        Pair sum = sums[j];
        UNROLLED(v, STRIP) sum = add_product(sum, F[j][v], weighted[v]);
        sums[j] = sum;
    }
}

/* The sum over the lanes, in the first lane. */
INLINE Pair pair_lane_sum(Pair pair) {
    Pair total = {splat(pair.high[0]), splat(lane_sum(pair.low))};
    for (int lane = 1; lane < LANES; lane++) {
        Pair next = two_sum(total.high, splat(pair.high[lane]));
        total = (Pair){next.high, total.low + next.low};
    }
    return two_sum(total.high, total.low);
}

FUNCTION bool gradient(const Rows *rows, const double *shift, const double *high, const double *low,
                       double *gradient_high, double *gradient_low, double *rss) {
    const Size split = 1 + rows->X.n_columns, n_targets = rows->y.n_columns;
    const Size tile_rows = least(split > 32 ? STRIP * LANES : GRADIENT_TILE_ROWS, rows->n_rows);
    Tile tile = {.pitch = tile_pitch(tile_rows)};
    tile.values = zeros((split + n_targets + 1) * tile.pitch);
    Pair(*F)[STRIP] = (void *)zeros(2 * LANES * STRIP * split);
    /* For each target, the gradient and then the rss. */
    Pair *sums = (void *)zeros(2 * LANES * (split + 1) * n_targets);
    Lookahead ahead = {.runs = new_runs(rows)};
    const bool has_memory = tile.values && F && sums && ahead.runs;
    if (!has_memory) goto done;

    for (Size first = 0; first < rows->n_rows; first += tile_rows) {
        move_tile(&tile, first, least(tile_rows, rows->n_rows - first));
        look_ahead(&ahead, rows, first + tile_rows, tile_rows);
        pack_used_rows(rows, &tile);
        for (Size t = 0; t < n_targets; t++) {
            Pair *own = sums + t * (split + 1);
            Vector squares = splat(0);
            for (Size row = 0; row < tile.height; row += STRIP * LANES) {
                add_strip(&tile, row, split, t, n_targets, shift, high, low, F, own, &squares,
                          &ahead);
            }
            Pair total = two_sum(own[split].high, squares);
            own[split] = (Pair){total.high, own[split].low + total.low};
        }
    }
    for (Size t = 0; t < n_targets; t++) {
        const Pair *own = sums + t * (split + 1);
        for (Size j = 0; j < split; j++) {
            Pair total = pair_lane_sum(own[j]);
            gradient_high[j * n_targets + t] = total.high[0];
            gradient_low[j * n_targets + t] = total.low[0];
        }
        rss[t] = pair_lane_sum(own[split]).high[0];
    }

done:
    free(tile.values);
    free(F);
    free(sums);
    free(ahead.runs);
    return has_memory;
}
