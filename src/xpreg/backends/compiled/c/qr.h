/* Householder QR with row pivoting, for a matrix whose reflections stay in the cache. */

/* Swaps `row` and `pivot`, then applies I − tau · v vᵀ.
 * v is zero outside the whole vectors from `start` to `end`. */
typedef struct {
    const double *v;
    double tau;
    Size start, end, row, pivot;
} Reflection;

INLINE void swap(double *column, Size a, Size b) {
    const double value = column[a];
    column[a] = column[b];
    column[b] = value;
}

/* Applies it to STRIP neighbouring columns. */
INLINE void reflect(Reflection by, double *columns, Size pitch) {
    Vector sums[STRIP];
    if (by.pivot != by.row) {
        UNROLLED(j, STRIP) swap(columns + j * pitch, by.row, by.pivot);
    }
    UNROLLED(j, STRIP) sums[j] = splat(0);
    for (Size i = by.start; i < by.end; i += LANES) {
        UNROLLED(j, STRIP) sums[j] = fused(load(by.v + i), load(columns + j * pitch + i), sums[j]);
    }
    UNROLLED(j, STRIP) sums[j] = splat(-by.tau * lane_sum(sums[j]));
    for (Size i = by.start; i < by.end; i += LANES) {
        Vector v = load(by.v + i);
        UNROLLED(j, STRIP) {
            double *at = columns + j * pitch + i;
            store(at, fused(v, sums[j], load(at)));
        }
    }
}

/* A heavy row that has little of this column would, as the pivot, bury the light rows that do. */
INLINE Size pivot_row(const double *column, Size k, Size end, double length) {
    if (fabs(column[k]) >= length / (8 * sqrt((double)(end - k)))) return k;
    Size pivot = k;
    for (Size i = k + 1; i < end; i++) {
        if (fabs(column[i]) > fabs(column[pivot])) pivot = i;
    }
    return pivot;
}

/* The one that zeroes `column` below row k. That then holds beta, and `v` is the reflection's. */
FUNCTION Reflection reflection(double *column, Size k, Size n_rows, double *v, double *beta) {
    Size end = n_rows;
    while (end > k + 1 && column[end - 1] == 0) end--;
    *beta = column[k];
    if (end == k + 1) return (Reflection){.v = v};
    const double length = norm(column + k, end - k);
    const Size pivot = pivot_row(column, k, end, length);
    const double alpha = column[pivot];
    *beta = -copysign(length, alpha);
    /* v = column / (alpha − beta), in two steps of which neither can overflow. */
    const double tau = 1 - alpha / *beta;
    Reflection by = {v, tau, k / LANES * LANES, round_up(end, LANES), k, pivot};
    for (Size i = by.start; i < by.end; i += LANES) store(v + i, load(column + i) / *beta / -tau);
    for (Size i = by.start; i < k; i++) v[i] = 0;
    swap(v, k, pivot);
    v[k] = 1;
    return by;
}

/* Zeroes the first `n_reflections` columns below the diagonal, a strip at a time from the left.
 *
 * R has `n_rows` rows: one for each reflection, and perhaps one for the norms of what lies below.
 */
FUNCTION bool qr(const Matrix *matrix, Size n_reflections, Size n_rows, double *R) {
    const Size width = matrix->n_columns;
    Tile tile = {.pitch = tile_pitch(matrix->n_rows)};
    move_tile(&tile, 0, matrix->n_rows);
    double *V = zeros((n_reflections + 2 * LANES) * tile.pitch);
    Reflection *reflections = malloc(sizeof(Reflection) * (size_t)(n_reflections + 1));
    const bool has_memory = V && reflections;
    if (!has_memory) goto done;
    tile.values = V + n_reflections * tile.pitch;

    for (Size first = 0; first < width; first += 2 * LANES) {
        Matrix some = *matrix;
        some.data = address(matrix, 0, first);
        some.n_columns = least(2 * LANES, width - first);
        pack_matrix(&some, (Change){NULL, NULL}, &tile);
        for (Size j = 0; j < some.n_columns; j++) {
            const Size k = first + j;
            double *column = tile_column(&tile, j), *strip = tile_column(&tile, j - j % STRIP);
            if (j % STRIP == 0) {
                for (Size i = 0; i < least(k, n_reflections); i++) {
                    reflect(reflections[i], strip, tile.pitch);
                }
            }
            for (Size i = 0; i < least(k, n_reflections); i++) R[i * width + k] = column[i];
            if (k < n_reflections) {
                double *v = V + k * tile.pitch;
                reflections[k] = reflection(column, k, matrix->n_rows, v, R + k * width + k);
                reflect(reflections[k], strip, tile.pitch);
            } else if (n_rows > n_reflections) {
                Size below = matrix->n_rows - n_reflections;
                R[n_reflections * width + k] = norm(column + n_reflections, below);
            }
        }
    }

done:
    free(V);
    free(reflections);
    return has_memory;
}

/* Of √weights · [1, X − shift, y − shift], with the targets' residual norms in the last row. */
FUNCTION bool augmented_qr(const Rows *rows, const double *shift, double *R) {
    const Size height = rows->n_rows, split = 1 + rows->X.n_columns;
    const Size width = split + rows->y.n_columns;
    Tile tile = {.pitch = tile_pitch(height)};
    move_tile(&tile, 0, height);
    if (!(tile.values = zeros(width * tile.pitch))) return false;
    pack_augmented(rows, shift, &tile, split);
    const Matrix Z = {(const char *)tile.values, height, width, 8, 8 * tile.pitch, 8, FLOAT64};
    const bool had_memory = qr(&Z, least(split, height), least(split + 1, height), R);
    free(tile.values);
    return had_memory;
}
