/* Refinement's gradient, Fᵀ · weights · (y − shift − F · parameters) for F = [1, X − shift], and
 * the residual sum of squares, for one target.
 */

/* A row of the tile is [weight, X, y, spare]. It becomes [weight · residual², X, high, low], for
 * the pair weight · residual.
 */
FUNCTION void store_residual(double *row, int split, const double *shift, const Pair *parameters) {
    Pair residual = add_product(two_sum(row[split], -shift[split]), {-1, 0}, parameters[0]);
#pragma unroll 5
    for (int j = 1; j < split; j++) {
        residual = add_product(residual, two_sum(shift[j], -row[j]), parameters[j]);
    }
    /* A row without weight may hold values that overflow. */
    residual = row[0] == 0 ? Pair{0, 0} : two_sum(residual.high, residual.low);
    const Pair weighted = add_product({0, 0}, {row[0], 0}, residual);
    row[0] = weighted.high * residual.high;
    row[split] = weighted.high;
    row[split + 1] = weighted.low;
}

/* `constants` is [0, shift], and then each parameter as a pair. Each thread sums its own column,
 * and y's threads the squares. `parts` gets a high and a low row from each thread of a column.
 */
KERNEL gradient(const char *X, const char *y, const char *weights, const Layout layout,
                const double *constants, double *parts) {
    __shared__ double tile[TILE_ROWS][PITCH + 1];
    const int split = 1 + layout.n_features, size = split + 1;
    const Pair *parameters = (const Pair *)(constants + size);

    Reader reader(layout, X, y, weights);
    const int column = reader.column;
    const double shift = 0 < column && column < split ? constants[column] : 0;
    Pair sum = {0, 0};
    while (reader.height) {
        reader.each([&](int load, double value) { tile[reader.row(load)][column] = value; });
        reader.fetch();
        __syncthreads();
        for (int i = threadIdx.x; i < TILE_ROWS; i += THREADS) {
            store_residual(tile[i], split, constants, parameters);
        }
        __syncthreads();
        if (column >= 0) {
#pragma unroll 4
            for (int load = 0; load < LOADS; load++) {
                const double *row = tile[reader.row(load)];
                const bool of_squares = column == split, is_feature = column && !of_squares;
                const Pair weighted = {row[of_squares ? 0 : split], of_squares ? 0 : row[size]};
                const double value = !is_feature ? 1 : weighted.high == 0 ? 0 : row[column];
                sum = add_product(sum, two_sum(value, -shift), weighted);
            }
        }
        __syncthreads();
    }
    if (column < 0) return;
    const Size part = 2 * ((Size)blockIdx.x * THREADS_PER_COLUMN + reader.first_row);
    parts[part * size + column] = sum.high;
    parts[(part + 1) * size + column] = sum.low;
}
