/* The kernels in NEON: 32 registers of 2 doubles. */

#if defined(__aarch64__)

#include <arm_neon.h>

#define KERNELS xpreg_neon
#define NAME "neon"
#define TARGET
#define LANES 2
#define PANEL 6

#include "vectors.h"

INLINE Vector fused(Vector a, Vector b, Vector c) { return vfmaq_f64(c, a, b); }

INLINE Vector square_root(Vector a) { return vsqrtq_f64(a); }

INLINE Vector load_floats(const void *from) {
    float32x2_t floats;
    memcpy(&floats, from, sizeof floats);
    return vcvt_f64_f32(floats);
}

INLINE Floats fused_floats(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

INLINE Vector add_halves(Floats all) {
    return vcvt_f64_f32(vget_low_f32(all) + vget_high_f32(all));
}

INLINE void transpose(Vector v[LANES]) {
    Vector first = vzip1q_f64(v[0], v[1]);
    v[1] = vzip2q_f64(v[0], v[1]);
    v[0] = first;
}

INLINE Vector lane_sums(const Vector v[LANES]) { return vpaddq_f64(v[0], v[1]); }

INLINE double lane_sum(Vector v) { return v[0] + v[1]; }

#include "all.h"

#endif
