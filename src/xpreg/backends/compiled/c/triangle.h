/* Small triangles, for which calling LAPACK through NumPy costs more than the arithmetic. */

/* RᵀR = a symmetric matrix, a row at a time. If that is not positive definite, R's last pivot is 0.
 */
FUNCTION bool cholesky(const Matrix *matrix, double *R) {
    const Size size = matrix->n_rows;
    Tile tile = whole_tile(matrix); /* Its column i becomes row i of R. */
    if (!tile.values) return false;
    for (Size i = 0; i < size; i++) {
        double *row = tile_column(&tile, i);
        /* Row i of the matrix, less Σ R[k, i] · R[k, :] over k < i. */
        for (Size j = i - i % (STRIP * LANES); j < size; j += STRIP * LANES) {
            Vector sums[STRIP];
            UNROLLED(v, STRIP) sums[v] = splat(0);
            for (const double *above = tile.values; above < row; above += tile.pitch) {
                UNROLLED(v, STRIP) {
                    sums[v] = fused(splat(above[i]), load(above + j + v * LANES), sums[v]);
                }
            }
            UNROLLED(v, STRIP) store(row + j + v * LANES, load(row + j + v * LANES) - sums[v]);
        }
        if (!(row[i] > 0)) break;
        const double pivot = sqrt(row[i]);
        for (Size j = i - i % LANES; j < size; j += LANES) store(row + j, load(row + j) / pivot);
        row[i] = pivot;
        memcpy(R + i * size + i, row + i, (size_t)(8 * (size - i)));
        memset(row, 0, (size_t)(8 * i));
    }
    free(tile.values);
    return true;
}

/* Each of the tile's columns x becomes R⁻¹ x, or R⁻ᵀ x. */
FUNCTION void substitute(const Matrix *R, bool transpose, const Tile *tile, Size n_columns) {
    const Size size = R->n_rows;
    for (Size step = 0; step < size; step++) {
        const Size i = transpose ? step : size - 1 - step, later = size - 1 - i;
        const double *row = (const double *)address(R, i, i);
        for (Size j = 0; j < n_columns; j++) {
            double *x = tile_column(tile, j) + i;
            if (!transpose) *x -= dot(row + 1, x + 1, later);
            *x /= *row;
            if (transpose) add_multiple(x + 1, -*x, row + 1, later);
        }
    }
}

FUNCTION bool solve_upper(const Matrix *R, const Matrix *right, bool transpose, double *solution) {
    const Size width = right->n_columns;
    Tile tile = whole_tile(right);
    if (!tile.values) return false;
    substitute(R, transpose, &tile, width);
    for (Size i = 0; i < R->n_rows; i++) {
        for (Size j = 0; j < width; j++) solution[i * width + j] = tile_column(&tile, j)[i];
    }
    free(tile.values);
    return true;
}

/* ‖T⁻¹‖ from below, for T = R · diag(1 / scale): the largest ‖T⁻ᵀ v‖ / ‖v‖ at v = T⁻¹ T⁻ᵀ probe. */
FUNCTION bool inverse_norm(const Matrix *R, const double *scale, const Matrix *probes,
                           double *largest) {
    const Size size = R->n_rows, width = probes->n_columns;
    Tile tile = whole_tile(probes);
    if (!tile.values) return false;
    for (Size j = 0; j < width; j++) {
        for (Size i = 0; i < size; i++) tile_column(&tile, j)[i] *= scale[i];
    }
    substitute(R, true, &tile, width);
    substitute(R, false, &tile, width);
    for (Size j = 0; j < width; j++) {
        double *v = tile_column(&tile, j);
        for (Size i = 0; i < size; i++) v[i] *= scale[i];
        const double length = norm(v, size);
        for (Size i = 0; i < size; i++) v[i] = v[i] / length * scale[i];
    }
    substitute(R, true, &tile, width);
    for (Size j = 0; j < width; j++) {
        const double growth = norm(tile_column(&tile, j), size);
        if (growth > *largest || isnan(growth)) *largest = growth;
    }
    free(tile.values);
    return true;
}
