/* Read rows of [weights, X, y] where they lie, a tile at a time.
 *
 * Each thread keeps to one column, and to LOADS rows of each tile. It fetches those of the next
 * tile into registers before the block works on this one, which hides the memory's latency.
 * `tiling.py` defines THREADS, LOADS, RESIDENT_BLOCKS and PITCH, the most columns in a tile.
 */

#define FUNCTION __device__ __forceinline__
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

#define THREADS_PER_COLUMN (THREADS / PITCH)
#define TILE_ROWS (LOADS * THREADS_PER_COLUMN)

typedef long long Size;
typedef unsigned long long Bits;

/* In bytes. A value of 2, 4 or 8 is a float, and weights of size 0 are all 1. */
struct Strides {
    Size value, row, column;
};

struct Layout {
    Size n_rows, rows_per_block, n_features, n_targets;
    /* So many leading columns are read row by row, which suits a C-ordered X. */
    Size n_interleaved;
    Strides X, y, weights;
};

/* Move a narrower float's fields into a double's, and make up for the exponents' biases. Unlike a
 * cast, this needs no header for float16, and keeps subnormals where the compiler flushes them.
 */
template <int size, int fraction> FUNCTION double widened(Bits bits) {
    const Bits sign = 1ull << (size - 1), exponent = sign - (1ull << fraction);
    const Bits not_finite = (bits & exponent) == exponent ? 0x7ffull << 52 : 0;
    const Bits moved = (bits & sign) << (64 - size) | (bits & (sign - 1)) << (52 - fraction);
    return __longlong_as_double((Size)(moved | not_finite)) * (size == 16 ? 0x1p1008 : 0x1p896);
}

struct Reader {
    /* In the tile, whose columns are the weights, X and y. A spare thread has a negative one. */
    int column, first_row;
    /* Of the tile that was fetched last. */
    int height;
    /* The rows of this block that have not been fetched. */
    Size rows_left;
    const char *values;
    Size position, step;
    int size;
    Bits fetched[LOADS];

    FUNCTION Reader(const Layout &layout, const char *X, const char *y, const char *weights) {
        const int thread = threadIdx.x, d = layout.n_features, k = layout.n_targets;
        const int sharing = THREADS_PER_COLUMN, interleaved = layout.n_interleaved;
        const bool by_rows = thread < interleaved * sharing;
        const int j = by_rows ? thread % interleaved : thread / sharing;
        first_row = by_rows ? thread / interleaved : thread % sharing;
        column = j < d + k ? j + 1 : j == d + k ? 0 : -1;

        const Strides strides = j < d ? layout.X : j < d + k ? layout.y : layout.weights;
        const Size start = blockIdx.x * layout.rows_per_block;
        values = j < d ? X : j < d + k ? y : weights;
        position = (start + first_row) * strides.row + (j < d ? j : j - d) * strides.column;
        step = sharing * strides.row;
        size = column < 0 ? 0 : strides.value;
        rows_left = min(layout.rows_per_block, layout.n_rows - start);
        fetch();
    }

    FUNCTION int row(int load) const { return first_row + load * THREADS_PER_COLUMN; }

    FUNCTION bool has_row(int load) const { return load * THREADS_PER_COLUMN < height - first_row; }

    template <class Word> FUNCTION void fetch_words() {
        UNROLLED(load, LOADS) {
            fetched[load] = has_row(load) ? *(const Word *)(values + position) : 0;
            position += step;
        }
    }

    FUNCTION void fetch() {
        height = min(rows_left, (Size)TILE_ROWS);
        rows_left -= height;
        if (size == 8) fetch_words<Bits>();
        if (size == 4) fetch_words<unsigned>();
        if (size == 2) fetch_words<unsigned short>();
    }

    /* Call `use(load, value)` for each of this thread's rows. Past `height` the values are zero. */
    template <class Use> FUNCTION void each(Use use) const {
        if (size == 8) {
            UNROLLED(load, LOADS) use(load, __longlong_as_double((Size)fetched[load]));
        } else if (size == 4) {
            UNROLLED(load, LOADS) use(load, widened<32, 23>(fetched[load]));
        } else if (size == 2) {
            UNROLLED(load, LOADS) use(load, widened<16, 10>(fetched[load]));
        } else if (column == 0) {
            UNROLLED(load, LOADS) use(load, has_row(load) ? 1.0 : 0.0);
        }
    }
};
