/* Vectors of float32, for AVX2 and AVX-512. */
#include <immintrin.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#define LANES 16
#define MOST_VECTORS 4
typedef __m512 vec;
typedef __mmask16 mask;
#define FIRST_LANES(n) ((mask)((1u << (n)) - 1))
#define LOAD_SOME(p, m) _mm512_maskz_loadu_ps(m, p)
#define STORE_SOME(p, m, v) _mm512_mask_storeu_ps(p, m, v)
#define LOAD _mm512_loadu_ps
#define STORE _mm512_storeu_ps
#define SPLAT _mm512_set1_ps
#define FMA _mm512_fmadd_ps
#define CLAMP(v, limit) _mm512_min_ps(_mm512_max_ps(v, SPLAT(-limit)), SPLAT(limit))
#define LOW_HALVES 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define HIGH_HALVES 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif defined(__AVX2__) && defined(__FMA__)
#define LANES 8
#define MOST_VECTORS 2
typedef __m256 vec;
typedef __m256i mask;
#define FIRST_LANES(n) _mm256_cmpgt_epi32(_mm256_set1_epi32(n), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
#define LOAD_SOME(p, m) _mm256_maskload_ps(p, m)
#define STORE_SOME(p, m, v) _mm256_maskstore_ps(p, m, v)
#define LOAD _mm256_loadu_ps
#define STORE _mm256_storeu_ps
#define SPLAT _mm256_set1_ps
#define FMA _mm256_fmadd_ps
#define CLAMP(v, limit) _mm256_min_ps(_mm256_max_ps(v, SPLAT(-limit)), SPLAT(limit))
#define LOW_HALVES 0, 8, 1, 9, 2, 10, 3, 11
#define HIGH_HALVES 4, 12, 5, 13, 6, 14, 7, 15
#else
#error "needs AVX2 or AVX-512"
#endif

#ifdef __clang__
#define INTERLEAVE(a, b, order) __builtin_shufflevector(a, b, order)
#else
typedef int32_t indices __attribute__((vector_size(4 * LANES)));
#define INTERLEAVE(a, b, order) __builtin_shuffle(a, b, (indices){order})
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define ROUNDED_UP(count, step) (((count) + (step) - 1) / (step) * (step))

typedef int64_t size;
typedef uint32_t bits __attribute__((vector_size(4 * LANES)));

/* Element (i, j) is data[i * down + j * across]. */
typedef struct {
    const float *data;
    size down, across;
} matrix;

/* Masked moves are slow without AVX-512, and stores most of all, so whole vectors go without a mask. */
INLINE vec load_first(size count, const float *from) {
    return count >= LANES ? LOAD(from) : LOAD_SOME(from, FIRST_LANES(count));
}

INLINE void store_first(size count, float *to, vec values) {
    if (count >= LANES) STORE(to, values);
    else STORE_SOME(to, FIRST_LANES(count), values);
}

static void transpose(size rows, size columns, const float *from, size from_down, float *to, size to_down) {
    for (size i = 0; i < rows; i += LANES)
        for (size j = 0; j < columns; j += LANES) {
            vec block[LANES], next[LANES];
            UNROLL for (int r = 0; r < LANES; r++)
                block[r] = i + r < rows ? load_first(columns - j, from + (i + r) * from_down + j) : SPLAT(0);
            UNROLL for (int round = 1; round < LANES; round *= 2) {
                UNROLL for (int r = 0; r < LANES / 2; r++) {
                    next[2 * r] = INTERLEAVE(block[r], block[r + LANES / 2], LOW_HALVES);
                    next[2 * r + 1] = INTERLEAVE(block[r], block[r + LANES / 2], HIGH_HALVES);
                }
                UNROLL for (int r = 0; r < LANES; r++) block[r] = next[r];
            }
            UNROLL for (int r = 0; r < LANES; r++)
                if (j + r < columns) store_first(rows - i, to + (j + r) * to_down + i, block[r]);
        }
}
