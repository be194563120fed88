/* Products of compressed sparse rows. The binding has checked `starts`, and these the columns. */

/* A column out of range is read as the first, and sets `outside`. */
INLINE Size column_at(const SparseRows *A, Size at, bool *outside) {
    const uint32_t column = (uint32_t)A->columns[at];
    if (__builtin_expect(column < (uint32_t)A->n_columns, 1)) return column;
    *outside = true;
    return 0;
}

/* residuals += A · right, and products = Aᵀ · weights · residuals, from one read of each row. */
FUNCTION bool sparse_round_trip(const SparseRows *matrix, const double *restrict right,
                                const double *weights, double *restrict residuals,
                                double *restrict products) {
    const SparseRows A = *matrix;
    bool outside = false;
    for (Size i = 0; i < A.n_rows; i++) {
        const Size first = A.starts[i], last = A.starts[i + 1];
        /* Four sums, so that none waits for the last addition. */
        double sums[4] = {0};
        Size at = first;
        for (; at + 4 <= last; at += 4) {
            UNROLLED(k, 4) {
                sums[k] = fma(A.values[at + k], right[column_at(&A, at + k, &outside)], sums[k]);
            }
        }
        for (; at < last; at++) {
            sums[0] = fma(A.values[at], right[column_at(&A, at, &outside)], sums[0]);
        }
        if (outside) break;
        residuals[i] += (sums[0] + sums[1]) + (sums[2] + sums[3]);
        if (weights && weights[i] == 0) residuals[i] = 0;
        const double weighted = weights ? weights[i] * residuals[i] : residuals[i];
        _Pragma("GCC unroll 4") for (at = first; at < last; at++) {
            products[A.columns[at]] = fma(A.values[at], weighted, products[A.columns[at]]);
        }
    }
    if (outside) products[0] = NAN;
    return true;
}

/* For each column, side by side: the weighted sum of its values, and that of their squares. */
FUNCTION bool sparse_column_sums(const SparseRows *matrix, const double *weights,
                                 double *restrict sums) {
    const SparseRows A = *matrix;
    bool outside = false;
    for (Size i = 0; i < A.n_rows; i++) {
        const double weight = weights ? weights[i] : 1;
        for (Size at = A.starts[i]; at < A.starts[i + 1]; at++) {
            double *own = sums + 2 * column_at(&A, at, &outside);
            const double weighted = weight * A.values[at];
            own[0] += weighted;
            own[1] += weighted * A.values[at];
        }
    }
    if (outside) sums[0] = NAN;
    return true;
}

/* AᵀA. Each pair of a row's values is added on one side of the diagonal, and mirrored at the end.
 */
FUNCTION bool sparse_gram(const SparseRows *matrix, double *restrict gram) {
    const SparseRows A = *matrix;
    const Size d = A.n_columns, side = 32;
    bool outside = false;
    for (Size i = 0; i < A.n_rows; i++) {
        const Size last = A.starts[i + 1];
        for (Size a = A.starts[i]; a < last; a++) {
            double *row = gram + d * column_at(&A, a, &outside);
            for (Size b = a; b < last; b++) {
                row[column_at(&A, b, &outside)] += A.values[a] * A.values[b];
            }
        }
    }
    for (Size top = 0; top < d; top += side) {
        for (Size left = top; left < d; left += side) {
            for (Size i = top; i < least(top + side, d); i++) {
                for (Size j = greatest(left, i + 1); j < least(left + side, d); j++) {
                    gram[j * d + i] = gram[i * d + j] += gram[j * d + i];
                }
            }
        }
    }
    if (outside) gram[0] = NAN;
    return true;
}
