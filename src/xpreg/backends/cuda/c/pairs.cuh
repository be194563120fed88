/* Compensated sums, which keep about 100 bits. They need every operation rounded as written. */

/* The unevaluated sum high + low. */
struct Pair {
    double high, low;
};

/* TwoSum: high = fl(a + b), and high + low = a + b exactly. */
FUNCTION Pair two_sum(double a, double b) {
    const double total = a + b, from_b = total - a;
    return {total, (a - (total - from_b)) + (b - from_b)};
}

/* sum + a · b. One fused step gives both TwoSum's error in the product, and the product's own. */
FUNCTION Pair add_product(Pair sum, Pair a, Pair b) {
    const double total = sum.high + a.high * b.high, from_product = total - sum.high;
    const double error = fma(a.low, b.high, fma(a.high, b.low, fma(a.high, b.high, -from_product)));
    return {total, sum.low + ((sum.high - (total - from_product)) + error)};
}

/* Each run of `run` rows of `parts` is summed into two rows of `totals`: high, and then low. */
KERNEL add_parts(const double *parts, Size n_parts, Size n_columns, Size run, double *totals) {
    const Size entry = (Size)blockIdx.x * THREADS + threadIdx.x;
    const Size number = entry / n_columns, column = entry % n_columns;
    if (number * run >= n_parts) return;
    Pair total = {0, 0};
    for (Size part = number * run; part < min(n_parts, (number + 1) * run); part++) {
        const Pair next = two_sum(total.high, parts[part * n_columns + column]);
        total = {next.high, total.low + next.low};
    }
    total = two_sum(total.high, total.low);
    totals[2 * number * n_columns + column] = total.high;
    totals[(2 * number + 1) * n_columns + column] = total.low;
}
