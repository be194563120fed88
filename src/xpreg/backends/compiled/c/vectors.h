/* Vectors of LANES doubles. Each instruction set's file defines the operations declared here. */

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels.h"

#define FUNCTION static TARGET
#define INLINE static inline __attribute__((always_inline)) TARGET
/* Unrolling lets an array of vectors live in registers. */
#define UNROLLED(i, count) _Pragma("GCC unroll 32") for (int i = 0; i < (count); i++)

#define CACHE_LINE 64

typedef double Vector __attribute__((vector_size(8 * LANES)));
typedef float Floats __attribute__((vector_size(8 * LANES)));
/* What comparing vectors gives: all bits of a lane set, or none. */
typedef int64_t Mask __attribute__((vector_size(8 * LANES)));

/* a · b + c, rounded once. The build forbids the compiler to fuse anything itself. */
INLINE Vector fused(Vector a, Vector b, Vector c);
INLINE Vector square_root(Vector a);
INLINE Vector load_floats(const void *from);
INLINE Floats fused_floats(Floats a, Floats b, Floats c);
INLINE Vector add_halves(Floats floats);
INLINE void transpose(Vector v[LANES]);
INLINE double lane_sum(Vector v);
/* Lane i of the result sums the lanes of v[i]. */
INLINE Vector lane_sums(const Vector v[LANES]);

INLINE Vector load(const void *from) {
    Vector v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void store(double *to, Vector v) { memcpy(to, &v, sizeof v); }

INLINE Vector splat(double value) { return value - (Vector){0}; }

INLINE Vector choose(Mask mask, Vector a, Vector b) {
    return (Vector)((mask & (Mask)a) | (~mask & (Mask)b));
}

INLINE Size least(Size a, Size b) { return a < b ? a : b; }

INLINE Size greatest(Size a, Size b) { return a > b ? a : b; }

INLINE Size round_up(Size size, Size step) { return (size + step - 1) / step * step; }

INLINE const char *address(const Matrix *matrix, Size row, Size column) {
    return matrix->data + row * matrix->row_stride + column * matrix->column_stride;
}

/* Aligned to a cache line. NULL where there is no room. */
FUNCTION double *zeros(Size count) {
    size_t bytes = (size_t)round_up(8 * count + 1, CACHE_LINE);
    void *memory;
    return posix_memalign(&memory, CACHE_LINE, bytes) ? NULL : memset(memory, 0, bytes);
}

INLINE double dot(const double *a, const double *b, Size count) {
    Vector even = {0}, odd = {0};
    Size i = 0;
    for (; i + 2 * LANES <= count; i += 2 * LANES) {
        even = fused(load(a + i), load(b + i), even);
        odd = fused(load(a + i + LANES), load(b + i + LANES), odd);
    }
    if (i + LANES <= count) {
        even = fused(load(a + i), load(b + i), even);
        i += LANES;
    }
    double sum = lane_sum(even + odd);
    for (; i < count; i++) sum = fma(a[i], b[i], sum);
    return sum;
}

/* y += factor · x. */
INLINE void add_multiple(double *y, double factor, const double *x, Size count) {
    Size i = 0;
    for (; i + LANES <= count; i += LANES) {
        store(y + i, fused(splat(factor), load(x + i), load(y + i)));
    }
    for (; i < count; i++) y[i] = fma(factor, x[i], y[i]);
}
