/* How many weights are invalid, how many are positive, and the sum of the logarithms of those. */

/* The product of a lane of a tile stays within 10^±288 if all factors are within this of 1. */
#define MODERATE 1e9
#define FACTORS 32

FUNCTION bool count_weights(const Matrix *weights, double counts[3]) {
    double values[FACTORS * LANES];
    Tile tile = {.values = values};
    /* Σ log is exponents · log 2 + log mantissa + the logarithms of extreme weights. */
    double mantissa = 1, exponents = 0, extremes = 0;
    Mask valid = {0}, positive = {0};
    Size n_lanes = 0;
    for (Size first = 0; first < weights->n_rows; first += FACTORS * LANES) {
        move_tile(&tile, first, least(FACTORS * LANES, weights->n_rows - first));
        pack_matrix(weights, (Change){NULL, NULL}, &tile);
        Vector product = splat(1);
        Mask extreme = {0};
        for (Size i = 0; i < tile.height; i += LANES, n_lanes += LANES) {
            Size later = least(first + i + 2 * FACTORS * LANES, weights->n_rows - 1);
            __builtin_prefetch(address(weights, later, 0));
            Vector weight = load(values + i), factor = choose(weight > 0, weight, splat(1));
            valid -= (weight >= 0) & (weight < INFINITY);
            positive -= weight > 0;
            extreme |= (factor > MODERATE) | (factor < 1 / MODERATE);
            product *= factor;
        }
        double logs = 0;
        for (int lane = 0; lane < LANES; lane++) {
            if (extreme[lane]) {
                for (Size i = lane; i < tile.height; i += LANES) {
                    logs += values[i] > 0 ? log(values[i]) : 0;
                }
            } else {
                int exponent;
                mantissa = 2 * frexp(mantissa * product[lane], &exponent);
                exponents += exponent - 1;
            }
        }
        extremes += logs;
    }
    counts[0] = (double)n_lanes - lane_sum(__builtin_convertvector(valid, Vector));
    counts[1] = lane_sum(__builtin_convertvector(positive, Vector));
    counts[2] = exponents * log(2.0) + log(mantissa) + extremes;
    return true;
}
