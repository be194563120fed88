/* Copy a few of the caller's rows, of any type and layout, into columns of doubles in the cache.
 *
 * Kernels compute on these tiles alone, so their results do not depend on the layout.
 */

/* A tile's height is a multiple of this many vectors. */
#define STRIP 4

typedef struct {
    /* Column j starts at values + j · pitch. */
    double *values;
    Size pitch;
    /* It holds `n_rows` rows from `first_row`, and zeros from there to `height`. */
    Size first_row, n_rows, height;
    /* What to fetch while this tile is being packed, or NULL. */
    Lookahead *ahead;
} Tile;

INLINE double *tile_column(const Tile *tile, Size j) { return tile->values + j * tile->pitch; }

/* Columns a power of two apart would compete for the same lines of the cache. */
INLINE Size tile_pitch(Size n_rows) { return round_up(n_rows, STRIP * LANES) + CACHE_LINE / 8; }

INLINE void move_tile(Tile *tile, Size first_row, Size n_rows) {
    tile->first_row = first_row;
    tile->n_rows = n_rows;
    tile->height = round_up(n_rows, STRIP * LANES);
}

#define READ_AS(CType)                                                                             \
    for (Size i = 0; i < count; i++) {                                                             \
        CType value;                                                                               \
        memcpy(&value, from + i * stride, sizeof value);                                           \
        to[i] = (double)value;                                                                     \
    }                                                                                              \
    break

INLINE void read_values(Type type, const char *from, Size stride, Size count, double *to) {
    switch (type) {
    case FLOAT64: READ_AS(double);
    case FLOAT32: READ_AS(float);
    case INT8: READ_AS(int8_t);
    case INT16: READ_AS(int16_t);
    case INT32: READ_AS(int32_t);
    case INT64: READ_AS(int64_t);
    case UINT8: READ_AS(uint8_t);
    case UINT16: READ_AS(uint16_t);
    case UINT32: READ_AS(uint32_t);
    case UINT64: READ_AS(uint64_t);
    case BOOL:
        for (Size i = 0; i < count; i++) to[i] = from[i * stride] != 0;
    }
}

/* Each lane picks its own byte of a word. Every supported processor is little-endian. */
INLINE Vector load_booleans(const char *from) {
    int64_t word = 0;
    Mask own_byte = {0};
    memcpy(&word, from, LANES);
    UNROLLED(k, LANES) own_byte[k] = (int64_t)(UINT64_C(0xFF) << 8 * k);
    return (Vector)(((own_byte & word) != 0) & (Mask)splat(1));
}

INLINE Vector load_as(Type type, const char *from) {
    if (type == BOOL) return load_booleans(from);
    return type == FLOAT64 ? load(from) : load_floats(from);
}

/* What becomes of a value on its way in: (value − shift[j]) · scale[i]. Either may be NULL. */
typedef struct {
    const double *shift, *scale;
} Change;

INLINE Vector changed(Vector values, Change change, Size i, Size j) {
    if (change.shift) values -= change.shift[j];
    return change.scale ? values * load(change.scale + i) : values;
}

INLINE Vector load_strided(Type type, const char *from, Size stride) {
    Vector values = {0};
    UNROLLED(k, LANES) {
        double value;
        read_values(type, from + k * stride, 0, 1, &value);
        values[k] = value;
    }
    return values;
}

/* The first `count` rows of the columns from `first` on, a column at a time. */
INLINE void pack_columns(Matrix matrix, Type type, Change change, Size count, Tile tile,
                         Size first) {
    const Size stride = matrix.row_stride;
    for (Size j = first; j < matrix.n_columns; j++) {
        const char *from = address(&matrix, tile.first_row, j);
        if (tile.ahead) fetch(tile.ahead);
        for (Size i = 0; i < count; i += LANES, from += LANES * stride) {
            Vector values =
                stride == matrix.item_size ? load_as(type, from) : load_strided(type, from, stride);
            store(tile_column(&tile, j) + i, changed(values, change, i, j));
        }
    }
}

/* The same for the columns before `end` of contiguous rows, by squares. The last may overlap. */
INLINE void pack_rows(Matrix matrix, Type type, Change change, Size count, Tile tile, Size end) {
    for (Size i = 0; i < count; i += LANES) {
        if (tile.ahead && i % (STRIP * LANES) == 0) fetch(tile.ahead);
        for (Size next = 0; next < end; next += LANES) {
            Size j = least(next, end - LANES);
            const char *from = address(&matrix, tile.first_row + i, j);
            Vector square[LANES];
            UNROLLED(k, LANES) square[k] = load_as(type, from + k * matrix.row_stride);
            transpose(square);
            UNROLLED(k, LANES) {
                store(tile_column(&tile, j + k) + i, changed(square[k], change, i, j + k));
            }
        }
    }
}

/* As many rows of floats or booleans as whole vectors can take. Gives their number. */
INLINE Size pack_vectors(const Matrix *matrix, Type type, Change change, const Tile *tile) {
    const Size count = tile->n_rows / LANES * LANES, width = matrix->n_columns;
    Size by_squares = 0;
    if (matrix->column_stride == matrix->item_size && width >= LANES) {
        by_squares = width % LANES > LANES / 2 ? width : width - width % LANES;
        pack_rows(*matrix, type, change, count, *tile, by_squares);
    }
    pack_columns(*matrix, type, change, count, *tile, by_squares);
    return count;
}

FUNCTION void pack_matrix(const Matrix *matrix, Change change, const Tile *tile) {
    Size done = 0;
    if (matrix->type == FLOAT64) done = pack_vectors(matrix, FLOAT64, change, tile);
    if (matrix->type == FLOAT32) done = pack_vectors(matrix, FLOAT32, change, tile);
    if (matrix->type == BOOL) done = pack_vectors(matrix, BOOL, change, tile);
    if (done == tile->height) return;
    for (Size j = 0; j < matrix->n_columns; j++) {
        double *column = tile_column(tile, j);
        if (done < tile->n_rows) {
            const char *from = address(matrix, tile->first_row + done, j);
            read_values(matrix->type, from, matrix->row_stride, tile->n_rows - done, column + done);
        }
        for (Size i = done; i < tile->n_rows; i += LANES) {
            store(column + i, changed(load(column + i), change, i, j));
        }
        for (Size i = tile->n_rows; i < tile->height; i++) column[i] = 0;
    }
}

/* The whole matrix, in memory to be freed. Its values are NULL where there is no room. */
FUNCTION Tile whole_tile(const Matrix *matrix) {
    Tile tile = {.pitch = tile_pitch(matrix->n_rows)};
    move_tile(&tile, 0, matrix->n_rows);
    tile.values = zeros(matrix->n_columns * tile.pitch);
    if (tile.values) pack_matrix(matrix, (Change){NULL, NULL}, &tile);
    return tile;
}

/* Into the tile's columns from `column` on. */
FUNCTION void pack(const Table *table, Change change, Tile tile, Size column) {
    tile.values = tile_column(&tile, column);
    for (const Matrix *piece = table->pieces; piece < table->pieces + table->n_pieces; piece++) {
        pack_matrix(piece, change, &tile);
        tile.values = tile_column(&tile, piece->n_columns);
        if (change.shift) change.shift += piece->n_columns;
    }
}

/* The weights, or else ones, with zeros below the last row. */
FUNCTION void pack_weights(const Rows *rows, Tile tile, Size column) {
    double *weights = tile_column(&tile, column);
    if (rows->weights.n_columns) {
        pack(&rows->weights, (Change){NULL, NULL}, tile, column);
        return;
    }
    for (Size i = 0; i < tile.height; i += LANES) store(weights + i, splat(1));
    for (Size i = tile.n_rows; i < tile.height; i++) weights[i] = 0;
}

/* √weights · [1, X − shift] at the tile's start, and √weights · (y − shift) from `targets` on. */
FUNCTION void pack_augmented(const Rows *rows, const double *shift, const Tile *tile,
                             Size targets) {
    double *roots = NULL;
    pack_weights(rows, *tile, 0);
    if (rows->weights.n_columns) {
        roots = tile_column(tile, 0);
        for (Size i = 0; i < tile->height; i += LANES)
            store(roots + i, square_root(load(roots + i)));
    }
    pack(&rows->X, (Change){shift, roots}, *tile, 1);
    pack(&rows->y, (Change){shift + rows->X.n_columns, roots}, *tile, targets);
}
