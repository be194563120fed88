/* The Python module. It checks every size, picks the instructions, and lets go of the GIL.
 *
 * Each function takes the index of an instruction set first, and writes into the caller's zeros.
 */

#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <string.h>

#include "kernels.h"

/* Those that this processor runs, best first. */
static const Kernels *supported[2];
static int n_supported;

static void detect_instructions(void) {
    n_supported = 0;
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
        supported[n_supported++] = &xpreg_avx512;
    }
    supported[n_supported++] = &xpreg_avx2;
#elif defined(__aarch64__)
    supported[n_supported++] = &xpreg_neon;
#endif
}

/* The buffers that one call holds. After an error, the functions on it do nothing. */
typedef struct {
    const Kernels *kernels;
    Py_buffer *buffers;
    Matrix *matrices;
    Size n_held;
    bool failed;
} Call;

#define MOST_OTHER_ARRAYS 8

static bool require(Call *call, bool condition, const char *message) {
    if (!condition && !call->failed) {
        PyErr_SetString(PyExc_ValueError, message);
        call->failed = true;
    }
    return !call->failed;
}

/* `tables` is a tuple of three tuples of arrays, or NULL. */
static Call begin(int instructions, PyObject *tables) {
    Call call = {0};
    Size room = MOST_OTHER_ARRAYS;
    require(&call, instructions >= 0 && instructions < n_supported, "no such instruction set");
    require(&call, !tables || PyTuple_Size(tables) == 3, "rows must be (X, y, weights)");
    for (int t = 0; tables && t < 3 && !call.failed; t++) {
        PyObject *pieces = PyTuple_GetItem(tables, t);
        if (require(&call, PyTuple_Check(pieces), "a table must be a tuple")) {
            room += PyTuple_Size(pieces);
        }
    }
    if (call.failed) return call;
    call.kernels = supported[instructions];
    call.buffers = PyMem_Calloc((size_t)room, sizeof(Py_buffer));
    call.matrices = PyMem_Calloc((size_t)room, sizeof(Matrix));
    if (!call.buffers || !call.matrices) {
        PyErr_NoMemory();
        call.failed = true;
    }
    return call;
}

static PyObject *finish(Call *call, bool had_memory) {
    for (Size i = 0; i < call->n_held; i++) PyBuffer_Release(call->buffers + i);
    PyMem_Free(call->buffers);
    PyMem_Free(call->matrices);
    if (call->failed) return NULL;
    return had_memory ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

/* Runs a kernel unless a check has failed, and ends the function. */
#define RETURN_AFTER(call, kernel_call)                                                            \
    bool had_memory = true;                                                                        \
    if (!(call).failed) {                                                                          \
        PyThreadState *thread = PyEval_SaveThread();                                               \
        had_memory = (call).kernels->kernel_call;                                                  \
        PyEval_RestoreThread(thread);                                                              \
    }                                                                                              \
    return finish(&(call), had_memory)

static bool parse_type(const Py_buffer *buffer, Type *type) {
    const char *code = buffer->format + (buffer->format[0] && strchr("@=<", buffer->format[0]));
    const Size size = buffer->itemsize;
    const int log_size = (size > 1) + (size > 2) + (size > 4);
    if (strlen(code) != 1 || size != 1 << log_size) return false;
    if (strchr("bhilq", *code)) *type = (Type)(INT8 + log_size);
    else if (strchr("BHILQ", *code)) *type = (Type)(UINT8 + log_size);
    else if (*code == 'd' && size == 8) *type = FLOAT64;
    else if (*code == 'f' && size == 4) *type = FLOAT32;
    else if (*code == '?') *type = BOOL;
    else return false;
    return true;
}

/* A vector counts as one column. */
static const Matrix *hold(Call *call, PyObject *array, int flags) {
    static const Matrix nothing;
    if (call->failed) return &nothing;
    Py_buffer *buffer = call->buffers + call->n_held;
    if (PyObject_GetBuffer(array, buffer, flags | PyBUF_STRIDES | PyBUF_FORMAT)) {
        call->failed = true;
        return &nothing;
    }
    Matrix *matrix = call->matrices + call->n_held++;
    require(call, buffer->ndim == 1 || buffer->ndim == 2, "an array must have 1 or 2 dimensions");
    if (!require(call, parse_type(buffer, &matrix->type), "unsupported dtype")) return &nothing;
    matrix->data = buffer->buf;
    matrix->item_size = buffer->itemsize;
    matrix->n_rows = buffer->shape[0];
    matrix->row_stride = buffer->strides[0];
    matrix->n_columns = buffer->ndim == 2 ? buffer->shape[1] : 1;
    matrix->column_stride = buffer->ndim == 2 ? buffer->strides[1] : buffer->itemsize;
    return matrix;
}

static void *packed(Call *call, PyObject *array, Type type, Size count, int flags) {
    const Matrix *matrix = hold(call, array, flags | PyBUF_C_CONTIGUOUS);
    const uintptr_t alignment = type == INT32 ? 4 : 8;
    require(call, matrix->type == type && (uintptr_t)matrix->data % alignment == 0,
            "wrong or unaligned dtype");
    require(call, matrix->n_rows * matrix->n_columns == count, "an array has the wrong size");
    return (void *)matrix->data;
}

static const double *input(Call *call, PyObject *array, Size count) {
    return packed(call, array, FLOAT64, count, 0);
}

static const double *optional_input(Call *call, PyObject *array, Size count) {
    return array == Py_None ? NULL : input(call, array, count);
}

static double *output(Call *call, PyObject *array, Size count) {
    return packed(call, array, FLOAT64, count, PyBUF_WRITABLE);
}

static const Matrix *triangle(Call *call, PyObject *array, Size size) {
    const Matrix *R = hold(call, array, 0);
    bool aligned = (uintptr_t)R->data % 8 == 0 && R->row_stride % 8 == 0;
    bool by_rows = R->column_stride == 8 || size < 2;
    require(call, R->type == FLOAT64 && aligned && by_rows, "R needs contiguous rows of float64");
    require(call, R->n_rows == size && R->n_columns == size, "R has the wrong size");
    return R;
}

/* Whether each row of `next` lies just after that of `last`, as in columns cut from one matrix. */
static bool continues(const Matrix *last, const Matrix *next) {
    const Size size = last->item_size;
    return last->type == next->type && last->row_stride == next->row_stride &&
           last->column_stride == size && next->column_stride == size &&
           (uintptr_t)last->data + (uintptr_t)(last->n_columns * size) == (uintptr_t)next->data;
}

static Rows hold_rows(Call *call, PyObject *tables) {
    Rows rows = {.n_rows = -1};
    Table *each[] = {&rows.X, &rows.y, &rows.weights};
    for (int t = 0; t < 3 && !call->failed; t++) {
        PyObject *pieces = PyTuple_GetItem(tables, t);
        Matrix *kept = call->matrices + call->n_held;
        Size n_kept = 0;
        for (Size p = 0; p < PyTuple_Size(pieces); p++) {
            const Matrix piece = *hold(call, PyTuple_GetItem(pieces, p), 0);
            if (rows.n_rows < 0) rows.n_rows = piece.n_rows;
            require(call, piece.n_rows == rows.n_rows, "the arrays' lengths differ");
            if (!require(call, piece.n_columns > 0, "an array has no columns")) break;
            each[t]->n_columns += piece.n_columns;
            if (n_kept && continues(kept + n_kept - 1, &piece)) {
                kept[n_kept - 1].n_columns += piece.n_columns;
            } else {
                kept[n_kept++] = piece;
            }
        }
        each[t]->pieces = kept;
        each[t]->n_pieces = n_kept;
    }
    require(call, rows.y.n_columns > 0 && rows.weights.n_columns <= 1, "wrong number of columns");
    return rows;
}

static PyObject *moments(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int instructions, which, in_float32;
    Size n_directions, share, n_shares;
    PyObject *tables, *shift, *matrix, *products, *squares;
    if (!PyArg_ParseTuple(arguments, "iO!OOnipOOnn", &instructions, &PyTuple_Type, &tables, &shift,
                          &matrix, &n_directions, &which, &in_float32, &products, &squares, &share,
                          &n_shares)) {
        return NULL;
    }
    Call call = begin(instructions, tables);
    const Rows rows = hold_rows(&call, tables);
    const Size split = 1 + rows.X.n_columns, n_targets = rows.y.n_columns;
    require(&call, which >= ALL_PRODUCTS && which <= OWN_PRODUCTS, "no such products");
    require(&call, share >= 0 && share < n_shares && n_shares <= 4096, "no such share");
    if (!require(&call, n_directions >= 0 && n_directions <= (matrix == Py_None ? 0 : split),
                 "wrong number of directions")) {
        return finish(&call, true);
    }
    const Size of_W = n_directions + n_targets;
    const Size height = (which != OWN_PRODUCTS) * split + n_directions;
    const Size width = (which == ALL_PRODUCTS) * split + of_W;
    Measurement plan = {NULL, NULL, n_directions, (Products)which, in_float32, share, n_shares};
    plan.shift = input(&call, shift, split - 1 + n_targets);
    plan.matrix = optional_input(&call, matrix, split * of_W);
    double *to = output(&call, products, height * width);
    double *diagonal = output(&call, squares, n_targets);
    RETURN_AFTER(call, moments(&rows, &plan, to, diagonal));
}

static PyObject *level_sums(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int instructions;
    Slots slots = {0};
    PyObject *tables, *of_rows, *sizes, *shift, *sums, *pairs;
    if (!PyArg_ParseTuple(arguments, "iO!OOOOO", &instructions, &PyTuple_Type, &tables, &of_rows,
                          &sizes, &shift, &sums, &pairs) ||
        (slots.count = PyObject_Length(sizes)) < 0) {
        return NULL;
    }
    Call call = begin(instructions, tables);
    const Rows rows = hold_rows(&call, tables);
    require(&call, slots.count > 0, "no categorical column");
    slots.of_rows = packed(&call, of_rows, INT32, slots.count * rows.n_rows, 0);
    slots.sizes = packed(&call, sizes, INT64, slots.count, 0);
    for (Size a = 0; a < slots.count && !call.failed; a++) {
        const Size size = slots.sizes[a];
        if (!require(&call, size > 0 && size < INT32_MAX - slots.n_slots, "wrong size")) break;
        slots.n_pairs += size * slots.n_slots;
        slots.n_slots += size;
    }
    const Size n_columns = rows.X.n_columns + rows.y.n_columns;
    const double *from = input(&call, shift, n_columns);
    double *to = output(&call, sums, slots.n_slots * (1 + n_columns));
    double *crossed = output(&call, pairs, slots.n_pairs);
    RETURN_AFTER(call, level_sums(&rows, &slots, from, to, crossed));
}

static PyObject *gradient(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int instructions;
    PyObject *tables, *shift, *high, *low, *gradient_high, *gradient_low, *rss;
    if (!PyArg_ParseTuple(arguments, "iO!OOOOOO", &instructions, &PyTuple_Type, &tables, &shift,
                          &high, &low, &gradient_high, &gradient_low, &rss)) {
        return NULL;
    }
    Call call = begin(instructions, tables);
    const Rows rows = hold_rows(&call, tables);
    const Size d = rows.X.n_columns, n_targets = rows.y.n_columns, size = (1 + d) * n_targets;
    const double *from = input(&call, shift, d + n_targets);
    const double *at[] = {input(&call, high, size), input(&call, low, size)};
    double *to[] = {output(&call, gradient_high, size), output(&call, gradient_low, size)};
    double *squares = output(&call, rss, n_targets);
    RETURN_AFTER(call, gradient(&rows, from, at[0], at[1], to[0], to[1], squares));
}

/* From the tuple (values, columns, starts, n_columns). */
static SparseRows hold_sparse(Call *call, PyObject *matrix) {
    SparseRows A = {0};
    PyObject *values, *columns, *starts;
    Size count = 0;
    if (call->failed ||
        !PyArg_ParseTuple(matrix, "OOOn", &values, &columns, &starts, &A.n_columns) ||
        (count = PyObject_Length(values)) < 0 || (A.n_rows = PyObject_Length(starts) - 1) < -1) {
        call->failed = true;
        return (SparseRows){0};
    }
    A.values = input(call, values, count);
    A.columns = packed(call, columns, INT32, count, 0);
    A.starts = packed(call, starts, INT32, A.n_rows + 1, 0);
    if (!require(call, A.n_rows >= 0 && A.n_columns > 0 && A.n_columns < INT32_MAX, "wrong size")) {
        return (SparseRows){0};
    }
    bool ordered = A.starts[0] >= 0 && A.starts[A.n_rows] <= count;
    for (Size i = 0; i < A.n_rows; i++) ordered &= A.starts[i] <= A.starts[i + 1];
    require(call, ordered, "the rows' starts are out of order");
    return A;
}

static PyObject *sparse_round_trip(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int instructions;
    PyObject *matrix, *right, *weights, *residuals, *products;
    if (!PyArg_ParseTuple(arguments, "iO!OOOO", &instructions, &PyTuple_Type, &matrix, &right,
                          &weights, &residuals, &products)) {
        return NULL;
    }
    Call call = begin(instructions, NULL);
    const SparseRows A = hold_sparse(&call, matrix);
    const double *by = input(&call, right, A.n_columns);
    const double *of_rows = optional_input(&call, weights, A.n_rows);
    double *to[] = {output(&call, residuals, A.n_rows), output(&call, products, A.n_columns)};
    RETURN_AFTER(call, sparse_round_trip(&A, by, of_rows, to[0], to[1]));
}

static PyObject *sparse_column_sums(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int instructions;
    PyObject *matrix, *weights, *sums;
    if (!PyArg_ParseTuple(arguments, "iO!OO", &instructions, &PyTuple_Type, &matrix, &weights,
                          &sums)) {
        return NULL;
    }
    Call call = begin(instructions, NULL);
    const SparseRows A = hold_sparse(&call, matrix);
    const double *of_rows = optional_input(&call, weights, A.n_rows);
    double *to = output(&call, sums, 2 * A.n_columns);
    RETURN_AFTER(call, sparse_column_sums(&A, of_rows, to));
}

static PyObject *sparse_gram(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int instructions;
    PyObject *matrix, *gram;
    if (!PyArg_ParseTuple(arguments, "iO!O", &instructions, &PyTuple_Type, &matrix, &gram)) {
        return NULL;
    }
    Call call = begin(instructions, NULL);
    const SparseRows A = hold_sparse(&call, matrix);
    double *to = output(&call, gram, A.n_columns * A.n_columns);
    RETURN_AFTER(call, sparse_gram(&A, to));
}

static PyObject *sweep(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int instructions, loss, has_intercept;
    Sweep plan = {0};
    PyObject *tables, *order, *rates, *theta;
    if (!PyArg_ParseTuple(arguments, "iO!OnOiddpO", &instructions, &PyTuple_Type, &tables, &order,
                          &plan.batch_size, &rates, &loss, &plan.setting, &plan.alpha,
                          &has_intercept, &theta) ||
        (plan.n_positions = PyObject_Length(order)) < 0) {
        return NULL;
    }
    Call call = begin(instructions, tables);
    const Rows rows = hold_rows(&call, tables);
    require(&call, rows.y.n_columns == 1, "a sweep takes one target");
    require(&call, loss >= SQUARED && loss <= QUANTILE, "no such loss");
    plan.loss = (Loss)loss;
    plan.has_intercept = has_intercept;
    plan.order = packed(&call, order, INT64, plan.n_positions, 0);
    for (Size i = 0; i < plan.n_positions && !call.failed; i++) {
        require(&call, plan.order[i] >= 0 && plan.order[i] < rows.n_rows, "no such row");
    }
    if (require(&call, plan.batch_size > 0, "an empty batch")) {
        Size whole = plan.n_positions / plan.batch_size;
        plan.rates = input(&call, rates, whole + (plan.n_positions % plan.batch_size > 0));
    }
    double *point = output(&call, theta, 1 + rows.X.n_columns);
    RETURN_AFTER(call, sweep(&rows, &plan, point));
}

static PyObject *count_weights(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int instructions;
    PyObject *weights, *counts;
    if (!PyArg_ParseTuple(arguments, "iOO", &instructions, &weights, &counts)) return NULL;
    Call call = begin(instructions, NULL);
    const Matrix *from = hold(&call, weights, 0);
    require(&call, from->n_columns == 1, "weights must be one column");
    double *to = output(&call, counts, 3);
    RETURN_AFTER(call, count_weights(from, to));
}

static PyObject *column_norms(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int instructions;
    PyObject *matrix, *norms;
    if (!PyArg_ParseTuple(arguments, "iOO", &instructions, &matrix, &norms)) return NULL;
    Call call = begin(instructions, NULL);
    const Matrix *from = hold(&call, matrix, 0);
    double *to = output(&call, norms, from->n_columns);
    RETURN_AFTER(call, column_norms(from, to));
}

static PyObject *qr(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int instructions;
    Size n_reflections, n_rows;
    PyObject *matrix, *R;
    if (!PyArg_ParseTuple(arguments, "iOnnO", &instructions, &matrix, &n_reflections, &n_rows,
                          &R)) {
        return NULL;
    }
    Call call = begin(instructions, NULL);
    const Matrix *from = hold(&call, matrix, 0);
    bool fits = n_reflections >= 0 && n_reflections <= from->n_columns && n_rows <= from->n_rows;
    require(&call, fits && n_rows >= n_reflections && n_rows <= n_reflections + 1, "wrong height");
    double *to = call.failed ? NULL : output(&call, R, n_rows * from->n_columns);
    RETURN_AFTER(call, qr(from, n_reflections, n_rows, to));
}

static PyObject *augmented_qr(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int instructions;
    PyObject *tables, *shift, *R;
    if (!PyArg_ParseTuple(arguments, "iO!OO", &instructions, &PyTuple_Type, &tables, &shift, &R)) {
        return NULL;
    }
    Call call = begin(instructions, tables);
    const Rows rows = hold_rows(&call, tables);
    const Size d = rows.X.n_columns, width = 1 + d + rows.y.n_columns;
    const double *from = input(&call, shift, width - 1);
    double *to = output(&call, R, (rows.n_rows < d + 2 ? rows.n_rows : d + 2) * width);
    RETURN_AFTER(call, augmented_qr(&rows, from, to));
}

static PyObject *cholesky(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int instructions;
    PyObject *matrix, *R;
    if (!PyArg_ParseTuple(arguments, "iOO", &instructions, &matrix, &R)) return NULL;
    Call call = begin(instructions, NULL);
    const Matrix *from = hold(&call, matrix, 0);
    require(&call, from->n_rows == from->n_columns, "the matrix is not square");
    double *to = output(&call, R, from->n_rows * from->n_columns);
    RETURN_AFTER(call, cholesky(from, to));
}

static PyObject *inverse_norm(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int instructions;
    PyObject *upper, *scale, *probes, *norm;
    if (!PyArg_ParseTuple(arguments, "iOOOO", &instructions, &upper, &scale, &probes, &norm)) {
        return NULL;
    }
    Call call = begin(instructions, NULL);
    const Matrix *from = hold(&call, probes, 0), *R = triangle(&call, upper, from->n_rows);
    const double *units = input(&call, scale, from->n_rows);
    double *to = output(&call, norm, 1);
    RETURN_AFTER(call, inverse_norm(R, units, from, to));
}

static PyObject *solve_upper(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int instructions, transpose;
    PyObject *upper, *right_side, *solution;
    if (!PyArg_ParseTuple(arguments, "iOOpO", &instructions, &upper, &right_side, &transpose,
                          &solution)) {
        return NULL;
    }
    Call call = begin(instructions, NULL);
    const Matrix *right = hold(&call, right_side, 0), *R = triangle(&call, upper, right->n_rows);
    double *to = output(&call, solution, right->n_rows * right->n_columns);
    RETURN_AFTER(call, solve_upper(R, right, transpose, to));
}

static PyObject *instruction_sets(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    PyObject *names = PyTuple_New(n_supported);
    for (int i = 0; names && i < n_supported; i++) {
        PyObject *name = PyUnicode_FromString(supported[i]->name);
        if (!name || PyTuple_SetItem(names, i, name)) Py_CLEAR(names);
    }
    return names;
}

static PyMethodDef functions[] = {
    {"instruction_sets", instruction_sets, METH_NOARGS, NULL},
    {"moments", moments, METH_VARARGS, NULL},
    {"level_sums", level_sums, METH_VARARGS, NULL},
    {"gradient", gradient, METH_VARARGS, NULL},
    {"sparse_round_trip", sparse_round_trip, METH_VARARGS, NULL},
    {"sparse_column_sums", sparse_column_sums, METH_VARARGS, NULL},
    {"sparse_gram", sparse_gram, METH_VARARGS, NULL},
    {"sweep", sweep, METH_VARARGS, NULL},
    {"count_weights", count_weights, METH_VARARGS, NULL},
    {"column_norms", column_norms, METH_VARARGS, NULL},
    {"qr", qr, METH_VARARGS, NULL},
    {"augmented_qr", augmented_qr, METH_VARARGS, NULL},
    {"cholesky", cholesky, METH_VARARGS, NULL},
    {"inverse_norm", inverse_norm, METH_VARARGS, NULL},
    {"solve_upper", solve_upper, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native",
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) {
    detect_instructions();
    return PyModuleDef_Init(&definition);
}
