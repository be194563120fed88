/* Every kernel, compiled for the instruction set of the file that includes this. */

#include "lookahead.h"
#include "tile.h"

#include "norms.h"

#include "gradient.h"
#include "levels.h"
#include "moments.h"
#include "qr.h"
#include "sparse.h"
#include "sweep.h"
#include "triangle.h"
#include "weights.h"

const Kernels KERNELS = {
    .name = NAME,
    .moments = moments,
    .level_sums = level_sums,
    .gradient = gradient,
    .sparse_round_trip = sparse_round_trip,
    .sparse_column_sums = sparse_column_sums,
    .sparse_gram = sparse_gram,
    .sweep = sweep,
    .count_weights = count_weights,
    .column_norms = column_norms,
    .qr = qr,
    .augmented_qr = augmented_qr,
    .cholesky = cholesky,
    .solve_upper = solve_upper,
    .inverse_norm = inverse_norm,
};
