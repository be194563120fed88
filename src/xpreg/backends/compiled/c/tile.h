/* Copy a few of the caller's rows, of any type and layout, into columns of doubles in the cache.
 *
 * Kernels compute on these tiles alone, so their results do not depend on the layout.
 */

#define MOST_TILE_ROWS 256
/* A tile's height is a multiple of this many vectors. */
#define STRIP 4

typedef struct {
    /* Column j starts at values + j · pitch. */
    double *values;
    Size pitch;
    /* It holds `n_rows` rows from `first_row`, and zeros from there to `height`. */
    Size first_row, n_rows, height;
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

INLINE const char *address(const Matrix *matrix, Size row, Size column) {
    return matrix->data + row * matrix->row_stride + column * matrix->column_stride;
}

INLINE Vector load_as(Type type, const char *from) {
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

/* The first `count` rows of a matrix whose columns are contiguous. */
INLINE void pack_columns(Matrix matrix, Type type, Change change, Size count, Tile tile) {
    for (Size j = 0; j < matrix.n_columns; j++) {
        const char *from = address(&matrix, tile.first_row, j);
        for (Size i = 0; i < count; i += LANES) {
            Vector values = load_as(type, from + i * matrix.item_size);
            store(tile_column(&tile, j) + i, changed(values, change, i, j));
        }
    }
}

/* The same for contiguous rows. The last square of a row overlaps the one before. */
INLINE void pack_rows(Matrix matrix, Type type, Change change, Size count, Tile tile) {
    for (Size i = 0; i < count; i += LANES) {
        for (Size next = 0; next < matrix.n_columns; next += LANES) {
            Size j = least(next, matrix.n_columns - LANES);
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

/* As many rows as whole vectors can take, which may be none. Gives their number. */
INLINE Size pack_vectors(const Matrix *matrix, Type type, Change change, const Tile *tile) {
    Size count = tile->n_rows / LANES * LANES;
    if (matrix->row_stride == matrix->item_size) {
        pack_columns(*matrix, type, change, count, *tile);
    } else if (matrix->column_stride == matrix->item_size && matrix->n_columns >= LANES) {
        pack_rows(*matrix, type, change, count, *tile);
    } else {
        return 0;
    }
    return count;
}

FUNCTION void pack_matrix(const Matrix *matrix, Change change, const Tile *tile) {
    Size done = 0;
    if (matrix->type == FLOAT64) done = pack_vectors(matrix, FLOAT64, change, tile);
    if (matrix->type == FLOAT32) done = pack_vectors(matrix, FLOAT32, change, tile);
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

/* The next tile's memory, as runs of bytes, to be fetched bit by bit during this one's arithmetic. */
typedef struct {
    const char *at, *end;
} Run;

typedef struct {
    Run *runs, *current, *end;
    Size lines_per_step;
} Lookahead;

INLINE Run *new_runs(const Rows *rows) {
    return malloc(sizeof(Run) * (size_t)(rows->X.n_columns + rows->y.n_columns + 1));
}

/* Plans for `n_steps` calls of `fetch`. Scattered values are left to the processor. */
FUNCTION void look_ahead(Lookahead *ahead, const Rows *rows, const Tile *tile, Size n_steps) {
    Size first = tile->first_row + tile->n_rows, count = least(tile->n_rows, rows->n_rows - first);
    const Table *tables[] = {&rows->X, &rows->y, &rows->weights};
    Size lines = 0;
    ahead->current = ahead->end = ahead->runs;
    for (int t = 0; t < 3 && count; t++) {
        for (Size p = 0; p < tables[t]->n_pieces; p++) {
            const Matrix *piece = tables[t]->pieces + p;
            Size row_bytes = piece->n_columns * piece->item_size, n_runs = 0;
            if (piece->row_stride == piece->item_size) {
                n_runs = piece->n_columns;
            } else if (piece->row_stride >= row_bytes && piece->row_stride <= 2 * row_bytes) {
                n_runs = piece->column_stride == piece->item_size && row_bytes;
            }
            for (Size j = 0; j < n_runs; j++) {
                const char *start = address(piece, first, j);
                Size bytes = (count - 1) * piece->row_stride + row_bytes / n_runs;
                *ahead->end++ = (Run){start, start + bytes};
                lines += bytes / CACHE_LINE + 1;
            }
        }
    }
    ahead->lines_per_step = lines / greatest(n_steps, 1) + 1;
}

INLINE void fetch(Lookahead *ahead) {
    Size bytes = ahead->lines_per_step * CACHE_LINE;
    while (bytes > 0 && ahead->current < ahead->end) {
        Run *run = ahead->current;
        Size taken = least(bytes, run->end - run->at);
        for (Size b = 0; b < taken; b += CACHE_LINE) __builtin_prefetch(run->at + b);
        run->at += taken;
        bytes -= taken;
        if (run->at == run->end) ahead->current++;
    }
}
