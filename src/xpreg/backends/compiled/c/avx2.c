/* The kernels in AVX2 with FMA: 16 registers of 4 doubles. */

#if defined(__x86_64__)

#include <immintrin.h>

#define KERNELS xpreg_avx2
#define NAME "avx2"
#define TARGET __attribute__((target("avx2,fma")))
#define LANES 4
#define PANEL 3

#include "vectors.h"

INLINE Vector fused(Vector a, Vector b, Vector c) { return _mm256_fmadd_pd(a, b, c); }

INLINE Vector square_root(Vector a) { return _mm256_sqrt_pd(a); }

INLINE Vector load_floats(const void *from) { return _mm256_cvtps_pd(_mm_loadu_ps(from)); }

INLINE Floats fused_floats(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

INLINE Vector add_halves(Floats all) {
    return _mm256_cvtps_pd(_mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1));
}

INLINE Vector low_halves(Vector a, Vector b) { return _mm256_permute2f128_pd(a, b, 0x20); }
INLINE Vector high_halves(Vector a, Vector b) { return _mm256_permute2f128_pd(a, b, 0x31); }

INLINE void transpose(Vector v[LANES]) {
    Vector pairs[LANES];
    UNROLLED(i, 2) {
        pairs[i] = _mm256_unpacklo_pd(v[2 * i], v[2 * i + 1]);
        pairs[i + 2] = _mm256_unpackhi_pd(v[2 * i], v[2 * i + 1]);
    }
    UNROLLED(i, 2) {
        v[i] = low_halves(pairs[2 * i], pairs[2 * i + 1]);
        v[i + 2] = high_halves(pairs[2 * i], pairs[2 * i + 1]);
    }
}

INLINE Vector lane_sums(const Vector v[LANES]) {
    Vector a = _mm256_hadd_pd(v[0], v[1]), b = _mm256_hadd_pd(v[2], v[3]);
    return low_halves(a, b) + high_halves(a, b);
}

INLINE double lane_sum(Vector v) { return (v[0] + v[2]) + (v[1] + v[3]); }

#include "all.h"

#endif
