/* The kernels in AVX-512: 32 registers of 8 doubles. */

#if defined(__x86_64__)

#include <immintrin.h>

#define KERNELS xpreg_avx512
#define NAME "avx512"
#define TARGET __attribute__((target("avx512f,avx512dq,avx512vl,avx2,fma")))
#define LANES 8
#define PANEL 6

#include "vectors.h"

INLINE Vector fused(Vector a, Vector b, Vector c) { return _mm512_fmadd_pd(a, b, c); }

INLINE Vector square_root(Vector a) { return _mm512_sqrt_pd(a); }

INLINE Vector load_floats(const void *from) { return _mm512_cvtps_pd(_mm256_loadu_ps(from)); }

INLINE Floats fused_floats(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

INLINE Vector add_halves(Floats all) {
    return _mm512_cvtps_pd(_mm512_castps512_ps256(all) + _mm512_extractf32x8_ps(all, 1));
}

/* Of the 128-bit quarters of a and then b. */
INLINE Vector even_quarters(Vector a, Vector b) { return _mm512_shuffle_f64x2(a, b, 0x88); }
INLINE Vector odd_quarters(Vector a, Vector b) { return _mm512_shuffle_f64x2(a, b, 0xdd); }

INLINE void transpose(Vector v[LANES]) {
    Vector pairs[LANES], halves[LANES];
    UNROLLED(i, 4) {
        pairs[i] = _mm512_unpacklo_pd(v[2 * i], v[2 * i + 1]);
        pairs[i + 4] = _mm512_unpackhi_pd(v[2 * i], v[2 * i + 1]);
    }
    UNROLLED(i, 4) {
        halves[i] = even_quarters(pairs[2 * i], pairs[2 * i + 1]);
        halves[i + 4] = odd_quarters(pairs[2 * i], pairs[2 * i + 1]);
    }
    UNROLLED(i, 4) {
        v[i] = even_quarters(halves[2 * i], halves[2 * i + 1]);
        v[i + 4] = odd_quarters(halves[2 * i], halves[2 * i + 1]);
    }
}

INLINE Vector lane_sums(const Vector v[LANES]) {
    Vector pairs[4], halves[2];
    UNROLLED(i, 4) {
        Vector a = v[2 * i], b = v[2 * i + 1];
        pairs[i] = _mm512_unpacklo_pd(a, b) + _mm512_unpackhi_pd(a, b);
    }
    UNROLLED(i, 2) {
        Vector a = pairs[2 * i], b = pairs[2 * i + 1];
        halves[i] = even_quarters(a, b) + odd_quarters(a, b);
    }
    return even_quarters(halves[0], halves[1]) + odd_quarters(halves[0], halves[1]);
}

INLINE double lane_sum(Vector v) {
    __m256d half = _mm512_castpd512_pd256(v) + _mm512_extractf64x4_pd(v, 1);
    return (half[0] + half[2]) + (half[1] + half[3]);
}

#include "all.h"

#endif
