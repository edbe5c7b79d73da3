/* Forward and backward passes of an ensemble of dense networks, for AVX2 and AVX-512.
 *
 * Everything stored is float32. Products can round their factors to bfloat16, and still add in float32.
 * A tile of rows goes through all layers while it is in cache. Nothing here clips or adds noise, and no row's
 * or group's result depends on another's values. `portable.py` states the same passes in PyTorch.
 */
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
#ifdef _OPENMP
#include <omp.h>
#else
#define omp_get_thread_num() 0
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define TILE_ROWS 128
#define PANEL_ROWS 256

typedef int64_t size;
typedef uint32_t bits __attribute__((vector_size(4 * LANES)));

/* Element (i, j) is data[i * down + j * across]. */
typedef struct {
    const float *data;
    size down, across;
} matrix;

/* Layer l has weights [members, sizes[l], sizes[l + 1]] and biases [members, sizes[l + 1]]. */
typedef struct {
    size members, depth, silu, bfloat16, rows;
    const size *sizes;
    float *const *parameters; /* weights and biases of each layer in turn */
    const float *inputs;
    size input_strides[3]; /* member, row, column */
    float *tape;           /* [members, rows, width] for each hidden layer, followed for SiLU by its slopes */
    float *scratch;
    size scratch_per_thread, threads;
} pass;

#ifdef __AVX512BF16__
/* With `paired`, each 32-bit lane holds two bfloat16 values that are neighbours along the inner dimension. */
#define MULTIPLY_ADD(a, b, c) (paired ? _mm512_dpbf16_ps(c, (__m512bh)(a), (__m512bh)(b)) : FMA(a, b, c))
#else
#define MULTIPLY_ADD FMA
#endif

/* Masked moves are slow without AVX-512, and stores most of all, so whole vectors go without a mask. */
INLINE vec load_first(size count, const float *from) {
    return count >= LANES ? LOAD(from) : LOAD_SOME(from, FIRST_LANES(count));
}

INLINE void store_first(size count, float *to, vec values) {
    if (count >= LANES) STORE(to, values);
    else STORE_SOME(to, FIRST_LANES(count), values);
}

/* `b` is a panel [inner, vectors] of whole vectors. */
INLINE void product_block(const int paired, const int rows, const int vectors, size columns, size inner, matrix a,
                          const vec *b, size width, const float *start, size start_down, float *c) {
    const size last = columns - (vectors - 1) * LANES;
    vec sums[6][MOST_VECTORS];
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
    for (; rows >= height; rows -= height, a.data += height * a.down, c += height * width) {               \
        product_block(paired, height, vectors, columns, inner, a, panel[0], width, start, start_down, c);  \
        if (start) start += height * start_down;                                                           \
    }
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
/* [rows, columns] -> [rows, columns / 2] pairs, rounded up with a zero. */
static void pair_columns(size rows, size columns, const float *from, size down, float *to) {
    for (size i = 0; i < rows; i++, from += down, to += (columns + 1) / 2)
        for (size j = 0; j < columns; j += 2 * LANES) {
            const size count = MIN(columns - j, 2 * LANES);
            const uint32_t read = (uint32_t)((1ull << count) - 1);
            const vec low = LOAD_SOME(from + j, (mask)read), high = LOAD_SOME(from + j + LANES, (mask)(read >> LANES));
            STORE_SOME(to + j / 2, FIRST_LANES((count + 1) / 2), (vec)_mm512_cvtne2ps_pbh(high, low));
        }
}

/* [rows, columns] -> [rows / 2, columns] pairs, rounded up with zeros. */
static void pair_rows(size rows, size columns, const float *from, size down, float *to) {
    static const uint16_t order[2 * LANES] = {LOW_HALVES, HIGH_HALVES};
    for (size i = 0; i < rows; i += 2, from += 2 * down, to += columns)
        for (size j = 0; j < columns; j += LANES) {
            const mask some = FIRST_LANES(MIN(columns - j, LANES));
            const vec even = LOAD_SOME(from + j, some), odd = LOAD_SOME(from + down + j, i + 1 < rows ? some : 0);
            const __m512i halves = (__m512i)_mm512_cvtne2ps_pbh(odd, even);
            STORE_SOME(to + j, some, (vec)_mm512_permutexvar_epi16(_mm512_loadu_si512(order), halves));
        }
}
#endif

/* c [rows, width] = start + a [rows, inner] * b [inner, width]. `start` may be null, one row, or c itself.
 * Given room for `pairs`, the factors are rounded to bfloat16 where `inner` is long enough to repay that.
 * The choice must not follow `rows`, or a unit's precision would depend on how many others were sampled.
 */
static void product(float *pairs, size rows, size width, size inner, matrix a, const float *b, const float *start,
                    size start_down, float *c) {
#ifdef __AVX512BF16__
    if (pairs && inner >= LANES && (a.across == 1 || a.down == 1)) {
        const size half = (inner + 1) / 2;
        float *paired_a = pairs + half * width;
        pair_rows(inner, width, b, width, pairs);
        if (a.across == 1) {
            pair_columns(rows, inner, a.data, a.down, paired_a);
            a = (matrix){paired_a, half, 1};
        } else {
            pair_rows(inner, rows, a.data, a.across, paired_a);
            a = (matrix){paired_a, 1, rows};
        }
        product_panels(1, rows, width, half, a, pairs, start, start_down, c);
        return;
    }
#endif
    product_panels(0, rows, width, inner, a, b, start, start_down, c);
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

/* With exp(-x) as 2^whole times a Taylor series on the rest, to a relative error of about 2e-7. */
INLINE vec sigmoid(vec x) {
    const float shifter = 12582912.0f; /* 1.5 * 2^23: adding it leaves the nearest integer in the low bits */
    const vec y = CLAMP(-x, 60.0f), whole = y * 1.44269504f + shifter, r = y - (whole - shifter) * 0.693147181f;
    const vec series = 1 + r * (1 + r * (0.5f + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720))))));
    return 1 / (1 + series * (vec)(((bits)whole + 127) << 23));
}

static void activate(size silu, size count, float *restrict values, float *restrict slopes) {
    for (size i = 0; !silu && i < count; i++) values[i] = values[i] < 0 ? 0 : values[i];
    for (size i = 0; silu && i < count; i += LANES) {
        const vec raw = load_first(count - i, values + i), gate = sigmoid(raw), value = raw * gate;
        store_first(count - i, values + i, value);
        if (slopes) store_first(count - i, slopes + i, gate + value * (1 - gate));
    }
}

/* Where the tape holds the values that enter layer `layer`, at `row` of `member`. */
static float *taped(const pass *p, size layer, size member, size row) {
    size before = 0;
    for (size l = 1; l < layer; l++) before += p->sizes[l];
    return p->tape + before * (1 + p->silu) * p->members * p->rows + (member * p->rows + row) * p->sizes[layer];
}

static matrix first_inputs(const pass *p, size member, size row) {
    const size *strides = p->input_strides;
    return (matrix){p->inputs + member * strides[0] + row * strides[1], strides[1], strides[2]};
}

static size widest(const pass *p) {
    size width = 0;
    for (size l = 0; l <= p->depth; l++) width = p->sizes[l] > width ? p->sizes[l] : width;
    return width;
}

static size pair_floats(const pass *p) {
    const size side = widest(p) > TILE_ROWS ? widest(p) : TILE_ROWS;
    return p->bfloat16 ? ((side + 2) * (side + 2) + 63) / 64 * 64 : 0;
}

/* Floats of scratch that one thread needs: paired factors, two tiles, one member's weights transposed, and
 * two copies of a layer's gradient. */
size scratch_floats(const pass *p) {
    size count = pair_floats(p) + 2 * TILE_ROWS * widest(p) + 2 * (widest(p) + 1) * widest(p);
    for (size l = 0; l < p->depth; l++) count += p->sizes[l] * p->sizes[l + 1] + LANES;
    return (count + 63) / 64 * 64;
}

/* Writes outputs [members, last size, rows], and the tape unless that is null. */
void forward(const pass *p, float *outputs) {
    const size tiles = (p->rows + TILE_ROWS - 1) / TILE_ROWS, tile = TILE_ROWS * widest(p);
#pragma omp parallel for schedule(static) num_threads(p->threads)
    for (size task = 0; task < p->members * tiles; task++) {
        const size member = task / tiles, row = task % tiles * TILE_ROWS, rows = MIN(TILE_ROWS, p->rows - row);
        float *own = p->scratch + omp_get_thread_num() * p->scratch_per_thread;
        float *pairs = p->bfloat16 ? own : 0, *scratch = own + pair_floats(p);
        matrix inputs = first_inputs(p, member, row);
        for (size l = 0; l < p->depth; l++) {
            const size in = p->sizes[l], out = p->sizes[l + 1], hidden = l + 1 < p->depth;
            float *values = hidden && p->tape ? taped(p, l + 1, member, row) : scratch + l % 2 * tile;
            product(pairs, rows, out, in, inputs, p->parameters[2 * l] + member * in * out,
                    p->parameters[2 * l + 1] + member * out, 0, values);
            if (hidden)
                activate(p->silu, rows * out, values, p->tape ? values + p->silu * p->members * p->rows * out : 0);
            else
                transpose(rows, out, values, out, outputs + member * out * p->rows + row, p->rows);
            inputs = (matrix){values, out, 1};
        }
    }
}

/* [weights; biases] = left * [weights; biases] * right */
static void whiten(float *pairs, size in, size out, float *weights, float *biases, const float *left,
                   const float *right, float *room) {
    float *both = room, *half = room + (in + 1) * out;
    memcpy(both, weights, in * out * sizeof(float));
    memcpy(both + in * out, biases, out * sizeof(float));
    product(pairs, in + 1, out, out, (matrix){both, out, 1}, right, 0, 0, half);
    product(pairs, in + 1, out, in + 1, (matrix){left, in + 1, 1}, half, 0, 0, both);
    memcpy(weights, both, in * out * sizeof(float));
    memcpy(biases, both + in * out, out * sizeof(float));
}

/* From the outputs' `gradient` [members, last size, rows], over `groups` runs of `group_rows` rows each.
 *
 * `sums`, unless null, gets each group's gradient, laid out as the parameters of members * groups networks. It is
 * added to with `add`, and may then be the parameters themselves. `by_input`, unless null, gets
 * [members, groups * group_rows, first size]. `roots`, unless null, has each layer's two matrices for `whiten`.
 */
void backward(const pass *p, const float *gradient, size groups, size group_rows, float *const *sums, size add,
              float *by_input, float *const *roots) {
    static const float one = 1;
    const size tile = TILE_ROWS * widest(p), all_rows = groups * group_rows;
#pragma omp parallel num_threads(p->threads)
    {
        float *own = p->scratch + omp_get_thread_num() * p->scratch_per_thread;
        float *pairs = p->bfloat16 ? own : 0, *scratch = own + pair_floats(p), *transposed[p->depth];
        size prepared = -1;
#pragma omp for schedule(static)
        for (size task = 0; task < p->members * groups; task++) {
            const size member = task / groups, first = task % groups * group_rows;
            float *room = scratch + 2 * tile, *free = room + 2 * (widest(p) + 1) * widest(p);
            for (size l = by_input ? 0 : 1; member != prepared && l < p->depth; l++) {
                const size in = p->sizes[l], out = p->sizes[l + 1];
                transpose(in, out, p->parameters[2 * l] + member * in * out, out, transposed[l] = free, in);
                free += (in * out + LANES - 1) / LANES * LANES;
            }
            prepared = member;
            for (size row = first; row < first + group_rows; row += TILE_ROWS) {
                const size rows = MIN(TILE_ROWS, first + group_rows - row), last = p->sizes[p->depth];
                float *above = scratch, *below = scratch + tile;
                transpose(last, rows, gradient + member * last * all_rows + row, all_rows, above, last);
                for (size l = p->depth - 1; l >= 0; l--) {
                    const size in = p->sizes[l], out = p->sizes[l + 1], keep = add || row > first;
                    const matrix x = l ? (matrix){taped(p, l, member, row), in, 1} : first_inputs(p, member, row);
                    if (sums) {
                        float *weights = sums[2 * l] + task * in * out, *biases = sums[2 * l + 1] + task * out;
                        product(pairs, in, out, rows, (matrix){x.data, x.across, x.down}, above, keep ? weights : 0, out, weights);
                        product(0, 1, out, rows, (matrix){&one, 0, 0}, above, keep ? biases : 0, 0, biases);
                    }
                    if (!l && !by_input) break;
                    float *restrict next = l ? below : by_input + (member * all_rows + row) * in;
                    product(pairs, rows, in, out, (matrix){above, out, 1}, transposed[l], 0, 0, next);
                    if (l && p->silu) {
                        const float *slopes = x.data + p->members * p->rows * in;
                        for (size i = 0; i < rows * in; i++) next[i] *= slopes[i];
                    } else if (l) {
                        for (size i = 0; i < rows * in; i++) next[i] = x.data[i] > 0 ? next[i] : 0;
                    }
                    below = above, above = next;
                }
            }
            for (size l = 0; roots && l < p->depth; l++) {
                const size in = p->sizes[l], out = p->sizes[l + 1];
                whiten(pairs, in, out, sums[2 * l] + task * in * out, sums[2 * l + 1] + task * out,
                       roots[2 * l] + member * (in + 1) * (in + 1), roots[2 * l + 1] + member * out * out, room);
            }
        }
    }
}
