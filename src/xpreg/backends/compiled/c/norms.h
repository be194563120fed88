/* Euclidean norms that neither overflow nor underflow. */

FUNCTION double norm(const double *x, Size count) {
    double squares = dot(x, x, count);
    if (isnan(squares) || (squares > 1e-280 && squares < INFINITY)) return sqrt(squares);
    double peak = 0;
    for (Size i = 0; i < count; i++) peak = fabs(x[i]) > peak ? fabs(x[i]) : peak;
    if (peak == 0) return 0;
    squares = 0;
    for (Size i = 0; i < count; i++) squares = fma(x[i] / peak, x[i] / peak, squares);
    return peak * sqrt(squares);
}

FUNCTION bool column_norms(const Matrix *matrix, double *norms) {
    for (Size first = 0; first < matrix->n_columns; first += 32) {
        Matrix some = *matrix;
        some.data = address(matrix, 0, first);
        some.n_columns = least(32, matrix->n_columns - first);
        Tile tile = whole_tile(&some);
        if (!tile.values) return false;
        for (Size j = 0; j < some.n_columns; j++) {
            norms[first + j] = norm(tile_column(&tile, j), tile.height);
        }
        free(tile.values);
    }
    return true;
}
