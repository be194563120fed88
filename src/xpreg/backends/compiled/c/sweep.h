/* Plain descent:
 * θ ← θ − rate · (the batch's mean of weight · loss′ · [1, x] + alpha · [0, slopes]). */

/* Rows are gathered this many at a time, so that their waits for memory overlap. */
#define GATHERED 32

INLINE double loss_derivative(const Sweep *plan, double residual) {
    const double setting = plan->setting;
    switch (plan->loss) {
    case HUBER: return residual > setting ? setting : residual < -setting ? -setting : residual;
    case LOG_COSH: return tanh(residual);
    case QUANTILE: return (0.5 - setting) + 0.5 * ((residual > 0) - (residual < 0));
    default: return residual;
    }
}

/* Row order[i] of the table goes to `to` + i · pitch. */
FUNCTION void gather(const Table *table, const int64_t *order, Size count, double *to, Size pitch) {
    for (const Matrix *piece = table->pieces; piece < table->pieces + table->n_pieces; piece++) {
        const Size width = piece->n_columns, stride = piece->column_stride;
        for (Size i = 0; i < count; i++) {
            const char *from = address(piece, order[i], 0);
            if (piece->type == FLOAT64 && stride == 8 && width > 1) {
                memcpy(to + i * pitch, from, (size_t)(8 * width));
            } else {
                read_values(piece->type, from, stride, width, to + i * pitch);
            }
        }
        to += width;
    }
}

INLINE void fetch_row(const Table *table, Size row) {
    for (const Matrix *piece = table->pieces; piece < table->pieces + table->n_pieces; piece++) {
        Size step = piece->column_stride == piece->item_size ? CACHE_LINE / piece->item_size : 1;
        for (Size j = 0; j < piece->n_columns; j += step)
            __builtin_prefetch(address(piece, row, j));
        __builtin_prefetch(address(piece, row, piece->n_columns - 1));
    }
}

FUNCTION bool sweep(const Rows *rows, const Sweep *plan, double *theta) {
    const Size split = 1 + rows->X.n_columns, pitch = round_up(split, LANES);
    double *F = zeros((GATHERED + 4) * pitch);
    if (!F) return false;
    double *point = F + GATHERED * pitch, *sum = point + pitch;
    /* For each parameter: 1 if it may move, and the penalty's curvature. */
    double *moves = sum + pitch, *alpha = moves + pitch;
    double y[GATHERED], weights[GATHERED];
    for (Size j = 0; j < split; j++) {
        point[j] = theta[j];
        moves[j] = j > 0 || plan->has_intercept;
        alpha[j] = j > 0 ? plan->alpha : 0;
    }
    for (Size i = 0; i < GATHERED; i++) F[i * pitch] = weights[i] = 1;

    const double *rate = plan->rates;
    Size in_batch = 0;
    for (Size first = 0; first < plan->n_positions; first += GATHERED) {
        const Size count = least(GATHERED, plan->n_positions - first);
        gather(&rows->X, plan->order + first, count, F + 1, pitch);
        gather(&rows->y, plan->order + first, count, y, 1);
        gather(&rows->weights, plan->order + first, count, weights, 1);
        for (Size i = 0; i < count; i++) {
            if (first + i + GATHERED < plan->n_positions) {
                Size later = plan->order[first + i + GATHERED];
                fetch_row(&rows->X, later);
                fetch_row(&rows->y, later);
                fetch_row(&rows->weights, later);
            }
            const double *row = F + i * pitch;
            if (weights[i] != 0) { /* Otherwise its prediction may have overflowed. */
                double derivative = loss_derivative(plan, dot(row, point, pitch) - y[i]);
                add_multiple(sum, weights[i] * derivative, row, pitch);
            }
            if (++in_batch < plan->batch_size && first + i + 1 < plan->n_positions) continue;
            const Vector share = splat(1.0 / (double)in_batch), step = splat(-*rate++);
            for (Size j = 0; j < pitch; j += LANES) {
                Vector now = load(point + j);
                Vector slope = fused(load(sum + j), share, load(alpha + j) * now);
                store(point + j, fused(step * load(moves + j), slope, now));
                store(sum + j, splat(0));
            }
            in_batch = 0;
        }
    }
    memcpy(theta, point, (size_t)(8 * split));
    free(F);
    return true;
}
