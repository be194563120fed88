/* Fetch the next tile's memory, bit by bit, during this one's arithmetic. */

typedef struct {
    const char *at, *end;
} Run;

typedef struct {
    Run *runs, *current, *end;
    Size lines_per_step, n_steps;
} Lookahead;

INLINE Run *new_runs(const Rows *rows) {
    return malloc(sizeof(Run) * (size_t)(rows->X.n_columns + rows->y.n_columns + 1));
}

/* Plans for as many calls of `fetch` as the last tile made. Scattered values are left out. */
FUNCTION void look_ahead(Lookahead *ahead, const Rows *rows, Size first, Size tile_rows) {
    const Size count = least(tile_rows, rows->n_rows - first);
    const Table *tables[] = {&rows->X, &rows->y, &rows->weights};
    Size lines = 0;
    ahead->current = ahead->end = ahead->runs;
    for (int t = 0; t < 3 && count > 0; t++) {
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
    ahead->lines_per_step = ahead->n_steps ? lines / ahead->n_steps + 1 : 0;
    ahead->n_steps = 0;
}

INLINE void fetch(Lookahead *ahead) {
    Size bytes = ahead->lines_per_step * CACHE_LINE;
    ahead->n_steps++;
    while (bytes > 0 && ahead->current < ahead->end) {
        Run *run = ahead->current;
        Size taken = least(bytes, run->end - run->at);
        for (Size b = 0; b < taken; b += CACHE_LINE) __builtin_prefetch(run->at + b);
        run->at += taken;
        bytes -= taken;
        if (run->at == run->end) ahead->current++;
    }
}
