/* What the binding and the kernels share. No kernel touches Python, so all run without the GIL. */

#ifndef XPREG_KERNELS_H
#define XPREG_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __FAST_MATH__
#error "Fast math would optimise the compensated sums away."
#endif

typedef ptrdiff_t Size;

typedef enum {
    FLOAT64,
    FLOAT32,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    UINT16,
    UINT32,
    UINT64,
    BOOL
} Type;

/* The caller's values, at any alignment. Strides are in bytes, and may be zero or negative. */
typedef struct {
    const char *data;
    Size n_rows, n_columns, row_stride, column_stride, item_size;
    Type type;
} Matrix;

/* Matrices side by side. */
typedef struct {
    const Matrix *pieces;
    Size n_pieces, n_columns;
} Table;

/* Rows without weights have an empty table for them. */
typedef struct {
    Table X, y, weights;
    Size n_rows;
} Rows;

/* FᵀF and more; FᵀW and more; UᵀW alone. */
typedef enum { ALL_PRODUCTS, CROSS_PRODUCTS, OWN_PRODUCTS } Products;

/* The moments of Z = [F, Y] or, given a matrix, of [F, W] for W = [U, E] = [0, Y] + F · matrix. */
typedef struct {
    const double *shift, *matrix;
    /* The number of columns in U. */
    Size n_directions;
    Products products;
    bool in_float32;
    /* Calls with the same results but other `share`s write to different entries of them. */
    Size share, n_shares;
} Measurement;

/* For each of `count` categorical columns: its number of slots, and the slot of every row. */
typedef struct {
    const int32_t *of_rows;
    const int64_t *sizes;
    Size count;
    /* The sum of the sizes, and that of their products in pairs. */
    Size n_slots, n_pairs;
} Slots;

/* Row i has the values and columns from starts[i] to starts[i + 1], and no column twice. */
typedef struct {
    const double *values;
    const int32_t *columns, *starts;
    Size n_rows, n_columns;
} SparseRows;

typedef enum { SQUARED, HUBER, LOG_COSH, QUANTILE } Loss;

/* One step for each `batch_size` positions of `order`, and one for any left over. */
typedef struct {
    const int64_t *order;
    const double *rates;
    Size n_positions, batch_size;
    Loss loss;
    /* Huber's threshold, or the quantile. */
    double setting;
    double alpha;
    bool has_intercept;
} Sweep;

/* Matrices of doubles are in C order. False means that there was no memory for the work. */
typedef struct {
    const char *name;
    bool (*moments)(const Rows *, const Measurement *, double *products, double *squares);
    bool (*level_sums)(const Rows *, const Slots *, const double *shift, double *sums,
                       double *pairs);
    bool (*gradient)(const Rows *, const double *shift, const double *high, const double *low,
                     double *gradient_high, double *gradient_low, double *rss);
    /* NULL stands for weights of 1. */
    bool (*sparse_round_trip)(const SparseRows *, const double *right, const double *weights,
                              double *residuals, double *products);
    bool (*sparse_column_sums)(const SparseRows *, const double *weights, double *sums);
    bool (*sparse_gram)(const SparseRows *, double *gram);
    bool (*sweep)(const Rows *, const Sweep *, double *theta);
    bool (*count_weights)(const Matrix *, double counts[3]);
    bool (*column_norms)(const Matrix *, double *norms);
    bool (*qr)(const Matrix *, Size n_reflections, Size n_rows, double *R);
    bool (*augmented_qr)(const Rows *, const double *shift, double *R);
    bool (*cholesky)(const Matrix *, double *R);
    /* R must hold aligned doubles, in contiguous rows. */
    bool (*solve_upper)(const Matrix *R, const Matrix *right, bool transpose, double *solution);
    bool (*inverse_norm)(const Matrix *R, const double *scale, const Matrix *probes, double *norm);
} Kernels;

extern const Kernels xpreg_avx512, xpreg_avx2, xpreg_neon;

#endif
