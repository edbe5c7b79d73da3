/* Matrix products, in float32 or with factors rounded to bfloat16. */
#include "vectors.h"

#define PANEL_ROWS 256

#ifdef __AVX512BF16__
/* With `paired`, each 32-bit lane holds two bfloat16 values that are neighbours along the inner dimension. */
#define MULTIPLY_ADD(a, b, c) (paired ? _mm512_dpbf16_ps(c, (__m512bh)(a), (__m512bh)(b)) : FMA(a, b, c))
#else
#define MULTIPLY_ADD FMA
#endif

/* `b` is a panel [inner, vectors] of whole vectors. */
INLINE void product_block(const int paired, const int rows, const int vectors, size columns, size inner, matrix a,
                          const vec *b, size width, const float *start, size start_down, float *c) {
    const size last = columns - (vectors - 1) * LANES;
    vec sums[8][MOST_VECTORS];
    UNROLL for (int i = 0; i < rows; i++) UNROLL for (int v = 0; v < vectors; v++)
        sums[i][v] = start ? load_first(v == vectors - 1 ? last : LANES, start + i * start_down + v * LANES) : SPLAT(0);
    _Pragma("GCC unroll 2") for (size k = 0; k < inner; k++, b += vectors, a.data += a.across) {
        UNROLL for (int i = 0; i < rows; i++) {
            const vec factor = SPLAT(a.data[i * a.down]);
            UNROLL for (int v = 0; v < vectors; v++) sums[i][v] = MULTIPLY_ADD(factor, b[v], sums[i][v]);
        }
    }
    UNROLL for (int i = 0; i < rows; i++) UNROLL for (int v = 0; v < vectors; v++)
        store_first(v == vectors - 1 ? last : LANES, c + i * width + v * LANES, sums[i][v]);
}

INLINE void product_panel(const int paired, const int vectors, size rows, size columns, size inner, matrix a,
                          const float *b, size width, const float *start, size start_down, float *c) {
    /* Rows a power of two apart would evict each other from the cache, so the panel is copied together. */
    vec panel[PANEL_ROWS][vectors];
    for (size k = 0; k < inner; k++) UNROLL for (int v = 0; v < vectors; v++)
        panel[k][v] = load_first(v == vectors - 1 ? columns - v * LANES : LANES, b + k * width + v * LANES);
#define BLOCKS(height)                                                                                     \
    for (; rows >= height && (height != 6 || rows != 8);                                                   \
         rows -= height, a.data += height * a.down, c += height * width) {                                 \
        product_block(paired, height, vectors, columns, inner, a, panel[0], width, start, start_down, c);  \
        if (start) start += height * start_down;                                                           \
    }
    /* Fewer than eight sums cannot hide each product's delay. */
    if (vectors == 1) BLOCKS(8)
    BLOCKS(6) BLOCKS(4) BLOCKS(2) BLOCKS(1)
}

INLINE void product_panels(const int paired, size rows, size width, size inner, matrix a, const float *b,
                           const float *start, size start_down, float *c) {
    for (size k = 0; k < inner; k += PANEL_ROWS, start = c, start_down = width) {
        const matrix part = {a.data + k * a.across, a.down, a.across};
        for (size j = 0, columns; j < width; j += columns) {
            /* Panels of like width: a narrow last one could not keep the multipliers busy. */
            const size vectors = (width - j + LANES - 1) / LANES, panels = (vectors + MOST_VECTORS - 1) / MOST_VECTORS;
            columns = MIN(width - j, (vectors + panels - 1) / panels * LANES);
#define PANEL(count)                                                                                      \
    case count:                                                                                           \
        product_panel(paired, count, rows, columns, MIN(inner - k, PANEL_ROWS), part, b + k * width + j,  \
                      width, start ? start + j : 0, start_down, c + j);                                   \
        break;
            switch ((columns + LANES - 1) / LANES) {
                PANEL(1) PANEL(2)
#if MOST_VECTORS == 4
                PANEL(3) PANEL(4)
#endif
            }
        }
    }
}

#ifdef __AVX512BF16__
/* [rows, columns] -> [rows, columns / 2] pairs. Each row is filled up with zeros to `filled` pairs. */
static void pair_columns(size rows, size columns, const float *from, size down, float *to, size to_down, size filled) {
    for (size i = 0; i < rows; i++, from += down, to += to_down)
        for (size j = 0; j < columns; j += 2 * LANES) {
            const uint32_t read = (uint32_t)((1ull << MIN(columns - j, 2 * LANES)) - 1);
            const vec low = LOAD_SOME(from + j, (mask)read), high = LOAD_SOME(from + j + LANES, (mask)(read >> LANES));
            store_first(filled - j / 2, to + j / 2, (vec)_mm512_cvtne2ps_pbh(high, low));
        }
}

/* [rows, columns] -> [filled, columns] pairs, with zeros past `rows`. A row's vectors lie `to_across` apart. */
static void pair_rows(size rows, size columns, const float *from, size down, float *to, size to_down, size to_across,
                      size filled) {
    static const uint16_t order[2 * LANES] = {LOW_HALVES, HIGH_HALVES};
    for (size i = 0; i < 2 * filled; i += 2, from += 2 * down, to += to_down)
        for (size j = 0; j < columns; j += LANES) {
            const mask some = FIRST_LANES(MIN(columns - j, LANES));
            const vec even = LOAD_SOME(from + j, i < rows ? some : 0);
            const vec odd = LOAD_SOME(from + down + j, i + 1 < rows ? some : 0);
            const __m512i halves = (__m512i)_mm512_cvtne2ps_pbh(odd, even);
            STORE_SOME(to + j / LANES * to_across, some, (vec)_mm512_permutexvar_epi16(_mm512_loadu_si512(order), halves));
        }
}
#endif

#ifdef __AMX_BF16__
#define BLOCK (2 * LANES)
#define BYTES(floats) ((floats) * (size)sizeof(float))
/* The compiler does not know that a tile load reads memory. */
#define AFTER_STORES() __asm__ volatile("" ::: "memory")
#define EACH_SUM(act, at, down)                                                                  \
    act(0, at, BYTES(down)); act(1, at + LANES, BYTES(down));                                    \
    act(2, at + LANES * (down), BYTES(down)); act(3, at + LANES * (down) + LANES, BYTES(down))

/* c [BLOCK, BLOCK] = start + a [BLOCK, half] * b [2, half, LANES], in pairs. */
INLINE void amx_block(size half, const float *a, size a_down, const float *b, const float *start, size start_down,
                      float *c, size c_down) {
    AFTER_STORES();
    if (start) {
        EACH_SUM(_tile_loadd, start, start_down);
    } else {
        _tile_zero(0); _tile_zero(1); _tile_zero(2); _tile_zero(3);
    }
    for (size k = 0; k < half; k += LANES) {
        _tile_loadd(4, a + k, BYTES(a_down));
        _tile_loadd(6, b + k * LANES, BYTES(LANES));
        _tile_dpbf16ps(0, 4, 6);
        _tile_loadd(7, b + (half + k) * LANES, BYTES(LANES));
        _tile_dpbf16ps(1, 4, 7);
        _tile_loadd(5, a + LANES * a_down + k, BYTES(a_down));
        _tile_dpbf16ps(2, 5, 6);
        _tile_dpbf16ps(3, 5, 7);
    }
    EACH_SUM(_tile_stored, c, c_down);
}

static void copy_block(size rows, size columns, const float *from, size down, float *to, size to_down) {
    for (size i = 0; i < rows; i++)
        for (size j = 0; j < columns; j += LANES)
            store_first(columns - j, to + i * to_down + j, load_first(columns - j, from + i * down + j));
}

/* The inner dimension is filled up with zeros. Whatever lies past the last row or column reaches no kept sum. */
static void paired_product(float *pairs, size rows, size width, size inner, matrix a, const float *b,
                           const float *start, size start_down, float *c) {
    static const struct __attribute__((aligned(64))) {
        uint8_t palette, reserved[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    const size half = ROUNDED_UP(inner, BLOCK) / 2, a_down = half | LANES, all_rows = ROUNDED_UP(rows, BLOCK);
    float *paired_a = pairs + half * ROUNDED_UP(width, BLOCK), *turned = paired_a + all_rows * a_down;
    pair_rows(inner, width, b, width, pairs, LANES, half * LANES, half);
    if (a.across == 1) {
        pair_columns(rows, inner, a.data, a.down, paired_a, a_down, half);
    } else {
        pair_rows(inner, rows, a.data, a.across, turned, all_rows, LANES, half);
        transpose(half, rows, turned, all_rows, paired_a, a_down);
    }
    _tile_loadconfig(&shapes);
    for (size i = 0; i < rows; i += BLOCK)
        for (size j = 0; j < width; j += BLOCK) {
            const float *left = paired_a + i * a_down, *first = start ? start + i * start_down + j : 0;
            const size height = MIN(rows - i, BLOCK), columns = MIN(width - j, BLOCK);
            if (height == BLOCK && columns == BLOCK) {
                amx_block(half, left, a_down, pairs + j * half, first, start_down, c + i * width + j, width);
                continue;
            }
            float edge[BLOCK * BLOCK] __attribute__((aligned(64)));
            if (first) copy_block(height, columns, first, start_down, edge, BLOCK);
            amx_block(half, left, a_down, pairs + j * half, first ? edge : 0, BLOCK, edge, BLOCK);
            copy_block(height, columns, edge, BLOCK, c + i * width + j, width);
        }
    _tile_release();
}
#elif defined(__AVX512BF16__)
static void paired_product(float *pairs, size rows, size width, size inner, matrix a, const float *b,
                           const float *start, size start_down, float *c) {
    const size half = (inner + 1) / 2;
    float *paired_a = pairs + half * width;
    pair_rows(inner, width, b, width, pairs, width, LANES, half);
    if (a.across == 1) {
        pair_columns(rows, inner, a.data, a.down, paired_a, half, half);
        a = (matrix){paired_a, half, 1};
    } else {
        pair_rows(inner, rows, a.data, a.across, paired_a, rows, LANES, half);
        a = (matrix){paired_a, 1, rows};
    }
    product_panels(1, rows, width, half, a, pairs, start, start_down, c);
}
#endif

/* Floats that the `pairs` of a product need, where one dimension is at most `longest` + 1, and the others are at
 * most `next` + 1. */
static size room_for_pairs(size longest, size next) {
    return ROUNDED_UP(longest + 1, 32) * (3 * ROUNDED_UP(next + 1, 32) / 2 + 16);
}

/* c [rows, width] = start + a [rows, inner] * b [inner, width]. `start` may be null, one row, or c itself.
 * Given room for `pairs`, the factors are rounded to bfloat16 where `inner` is long enough to repay that.
 * The choice must not follow `rows`, or a unit's precision would depend on how many others were sampled.
 */
static void product(float *pairs, size rows, size width, size inner, matrix a, const float *b, const float *start,
                    size start_down, float *c) {
#ifdef __AVX512BF16__
    if (pairs && inner >= LANES && (a.across == 1 || a.down == 1)) {
        paired_product(pairs, rows, width, inner, a, b, start, start_down, c);
        return;
    }
#endif
    product_panels(0, rows, width, inner, a, b, start, start_down, c);
}
