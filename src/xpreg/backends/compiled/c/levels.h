/* The products of dummies, from their codes: a sum of rows for each slot of a categorical column.
 *
 * One slot may get most rows, so its plain sums are short, and are then added with compensation.
 */

#define LEVEL_ROWS 128
/* With few slots, their plain sums are emptied after each tile. With more, after so many each. */
#define ROWS_PER_SLOT 4

typedef struct {
    double *recent, *total, *error;
    Size count;
} Sums;

INLINE Sums new_sums(Size count) {
    count = round_up(count, LANES);
    double *memory = zeros(3 * count);
    return memory ? (Sums){memory, memory + count, memory + 2 * count, count} : (Sums){0};
}

/* Empty the plain sums into the totals. */
INLINE void settle(Sums sums) {
    for (Size i = 0; i < sums.count; i += LANES) {
        const Pair sum = two_sum(load(sums.total + i), load(sums.recent + i));
        store(sums.recent + i, splat(0));
        store(sums.total + i, sum.high);
        store(sums.error + i, load(sums.error + i) + sum.low);
    }
}

/* Number the slots of all columns in one sequence. False if one is out of its column's range. */
INLINE bool number_slots(const Tile *tile, Size n_rows, const Slots *slots,
                         int32_t *restrict numbers) {
    uint32_t start = 0, outside = 0;
    for (Size a = 0; a < slots->count; a++, numbers += LEVEL_ROWS) {
        const int32_t *own = slots->of_rows + a * n_rows + tile->first_row;
        const uint32_t size = (uint32_t)slots->sizes[a];
        for (Size i = 0; i < tile->n_rows; i++) {
            const uint32_t slot = (uint32_t)own[i];
            outside |= slot >= size;
            numbers[i] = (int32_t)(start + (slot < size ? slot : 0));
        }
        for (Size i = tile->n_rows; i < tile->height; i++) numbers[i] = (int32_t)start;
        start += size;
    }
    return !outside;
}

/* The tile's first `width` columns, times the weights. */
INLINE void add_rows(const Tile *tile, Size width, const double *weights, Size n_categorical,
                     const int32_t *numbers, double *sums) {
    const Size height = tile->height, pitch = tile->pitch;
    for (Size j = 0; j < width; j += LANES) {
        const double *columns = tile_column(tile, j);
        for (Size i = 0; i < height; i += LANES) {
            Vector square[LANES];
            UNROLLED(k, LANES) square[k] = load(columns + k * pitch + i) * load(weights + i);
            transpose(square);
            for (Size a = 0; a < n_categorical; a++) {
                const int32_t *own = numbers + a * LEVEL_ROWS + i;
                UNROLLED(k, LANES) {
                    double *sum = sums + own[k] * width + j;
                    store(sum, load(sum) + square[k]);
                }
            }
        }
    }
}

/* Each column has a matrix of its slots by all earlier ones. */
INLINE void add_pairs(Size n_rows, const double *weights, const Slots *slots,
                      const int32_t *numbers, double *pairs) {
    Size start = slots->sizes[0];
    for (Size a = 1; a < slots->count; a++) {
        for (Size i = 0; i < n_rows; i++) {
            double *row = pairs + (numbers[a * LEVEL_ROWS + i] - start) * start;
            for (Size b = 0; b < a; b++) row[numbers[b * LEVEL_ROWS + i]] += weights[i];
        }
        pairs += start * slots->sizes[a];
        start += slots->sizes[a];
    }
}

FUNCTION bool level_sums(const Rows *rows, const Slots *slots, const double *shift, double *sums,
                         double *pairs) {
    const Size d = rows->X.n_columns, n_columns = 1 + d + rows->y.n_columns;
    const Size width = round_up(n_columns, LANES);
    /* The tile is [1, X, y], padding, and the weights. */
    Tile tile = {.pitch = tile_pitch(LEVEL_ROWS)};
    tile.values = zeros((width + 1) * tile.pitch);
    const Sums of_rows = new_sums(slots->n_slots * width), of_pairs = new_sums(slots->n_pairs);
    int32_t *numbers = malloc(sizeof(int32_t) * (size_t)slots->count * LEVEL_ROWS);
    Lookahead ahead = {.runs = new_runs(rows)};
    tile.ahead = &ahead;
    const bool has_memory =
        tile.values && of_rows.recent && of_pairs.recent && numbers && ahead.runs;
    const Size row_tiles = 1 + ROWS_PER_SLOT * slots->n_slots / slots->count / LEVEL_ROWS;
    const Size pair_tiles = 1 + slots->n_pairs / slots->count / LEVEL_ROWS;
    bool valid = true;
    for (Size i = 0; has_memory && i < LEVEL_ROWS; i++) tile.values[i] = 1;
    for (Size first = 0, count = 1; has_memory && first < rows->n_rows; first += LEVEL_ROWS) {
        move_tile(&tile, first, least(LEVEL_ROWS, rows->n_rows - first));
        look_ahead(&ahead, rows, first + LEVEL_ROWS, LEVEL_ROWS);
        pack(&rows->X, (Change){shift, NULL}, tile, 1);
        pack(&rows->y, (Change){shift + d, NULL}, tile, 1 + d);
        pack_weights(rows, tile, width);
        const double *weights = tile_column(&tile, width);
        valid &= number_slots(&tile, rows->n_rows, slots, numbers);
        add_rows(&tile, width, weights, slots->count, numbers, of_rows.recent);
        add_pairs(tile.n_rows, weights, slots, numbers, of_pairs.recent);
        const bool last = first + LEVEL_ROWS >= rows->n_rows;
        if (last || count % row_tiles == 0) settle(of_rows);
        /* Counts are exact as they are. */
        if (last || (rows->weights.n_columns && count % pair_tiles == 0)) settle(of_pairs);
        count++;
    }
    for (Size slot = 0; has_memory && slot < slots->n_slots; slot++) {
        for (Size j = 0, at = slot * width; j < n_columns; j++, at++) {
            sums[slot * n_columns + j] = of_rows.total[at] + of_rows.error[at];
        }
    }
    for (Size at = 0; has_memory && at < slots->n_pairs; at++) {
        pairs[at] = of_pairs.total[at] + of_pairs.error[at];
    }
    if (!valid) sums[0] = NAN;
    free(tile.values);
    free(of_rows.recent);
    free(of_pairs.recent);
    free(numbers);
    free(ahead.runs);
    return has_memory;
}
