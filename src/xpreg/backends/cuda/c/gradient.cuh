/* Refinement's gradient, Fᵀ · weights · (y − shift − F · parameters) for F = [1, X − shift], and
 * the residual sum of squares, for one target.
 *
 * `constants` is [0, shift], and then each parameter as a pair. Each thread sums its own column,
 * and y's threads the squares. `parts` gets a high and a low row from each thread of a column.
 */
KERNEL gradient(const char *X, const char *y, const char *weights, const Layout layout,
                const double *constants, double *parts) {
    /* A row is the weight, X and y, and then weight · residual as a pair. */
    __shared__ double tile[TILE_ROWS * (PITCH + 1)];
    const int split = 1 + layout.n_features, size = split + 1, pitch = PITCH + 1;
    const double *shift = constants;
    const Pair *parameters = (const Pair *)(constants + size);

    Reader reader(layout, X, y, weights);
    const int column = reader.column;
    const double own_shift = 0 < column && column < split ? shift[column] : 0;
    Pair sum = {0, 0};
    while (reader.height) {
        reader.each([&](int load, double value) { tile[reader.row(load) * pitch + column] = value; });
        reader.fetch();
        __syncthreads();
        for (int i = threadIdx.x; i < TILE_ROWS; i += THREADS) {
            double *row = tile + i * pitch;
            Pair residual = add_product(two_sum(row[split], -shift[split]), {-1, 0}, parameters[0]);
            for (int j = 1; j < split; j++) {
                residual = add_product(residual, two_sum(shift[j], -row[j]), parameters[j]);
            }
            residual = two_sum(residual.high, residual.low);
            const Pair weighted = add_product({0, 0}, {row[0], 0}, residual);
            row[split] = residual.high, row[size] = weighted.high, row[size + 1] = weighted.low;
        }
        __syncthreads();
#pragma unroll 4
        for (int load = 0; load < LOADS && column >= 0; load++) {
            const double *row = tile + reader.row(load) * pitch;
            if (row[0] == 0) continue; /* A row without weight may hold values that overflow. */
            const Pair value = two_sum(column ? row[column] : 1, -own_shift);
            sum = add_product(sum, value, {row[size], row[size + 1]});
        }
        __syncthreads();
    }
    if (column < 0) return;
    const Size part = 2 * ((Size)blockIdx.x * THREADS_PER_COLUMN + reader.first_row);
    parts[part * size + column] = sum.high;
    parts[(part + 1) * size + column] = sum.low;
}
