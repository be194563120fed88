/* Z = X − shift, from float32 to float64. CuPy's own kernels would read subnormal values as zero.
 *
 * The rows of Z are `pitch` doubles apart, and `shift` may be null.
 */
extern "C" __global__ void widen(const char *__restrict__ X, const Layout layout,
                                 const double *__restrict__ shift, double *__restrict__ Z,
                                 Size pitch) {
    const unsigned d = layout.n_features;
    const Size start = blockIdx.x * layout.rows_per_block;
    const Size stop = min(start + layout.rows_per_block, layout.n_rows);
    Size row = start + threadIdx.x / d;
    unsigned column = threadIdx.x % d;
#pragma unroll 8
    for (Size entry = start * d + threadIdx.x; entry < stop * d; entry += THREADS) {
        const char *value = X + row * layout.X.row + column * layout.X.column;
        Z[row * pitch + column] =
            widened<32, 23>(*(const unsigned *)value) - (shift ? shift[column] : 0);
        row += THREADS / d, column += THREADS % d;
        if (column >= d) row++, column -= d;
    }
}
