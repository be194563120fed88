from typing import TypeAlias

from xpreg.backends.arrays import Floats, HostArray, Integers

_Rows: TypeAlias = tuple[tuple[HostArray, ...], tuple[HostArray, ...], tuple[HostArray, ...]]
_Sparse: TypeAlias = tuple[HostArray, HostArray, HostArray, int]

def instruction_sets() -> tuple[str, ...]: ...
def moments(
    instructions: int,
    rows: _Rows,
    shift: Floats,
    matrix: Floats | None,
    n_directions: int,
    which: int,
    in_float32: bool,
    products: Floats,
    squares: Floats,
    share: int,
    n_shares: int,
    /,
) -> None: ...
def level_sums(
    instructions: int,
    rows: _Rows,
    slots: HostArray,
    sizes: Integers,
    shift: Floats,
    sums: Floats,
    pairs: Floats,
    /,
) -> None: ...
def gradient(
    instructions: int,
    rows: _Rows,
    shift: Floats,
    high: Floats,
    low: Floats,
    gradient_high: Floats,
    gradient_low: Floats,
    rss: Floats,
    /,
) -> None: ...
def sparse_round_trip(
    instructions: int,
    matrix: _Sparse,
    right: Floats,
    weights: Floats | None,
    residuals: Floats,
    products: Floats,
    /,
) -> None: ...
def sparse_column_sums(
    instructions: int, matrix: _Sparse, weights: Floats | None, sums: Floats, /
) -> None: ...
def sparse_gram(instructions: int, matrix: _Sparse, gram: Floats, /) -> None: ...
def sweep(
    instructions: int,
    rows: _Rows,
    order: Integers,
    batch_size: int,
    rates: Floats,
    loss: int,
    setting: float,
    alpha: float,
    has_intercept: bool,
    theta: Floats,
    /,
) -> None: ...
def count_weights(instructions: int, weights: HostArray, counts: Floats, /) -> None: ...
def column_norms(instructions: int, matrix: HostArray, norms: Floats, /) -> None: ...
def qr(
    instructions: int, matrix: HostArray, n_reflections: int, n_rows: int, R: Floats, /
) -> None: ...
def augmented_qr(instructions: int, rows: _Rows, shift: Floats, R: Floats, /) -> None: ...
def cholesky(instructions: int, matrix: HostArray, R: Floats, /) -> None: ...
def inverse_norm(
    instructions: int, R: Floats, scale: Floats, probes: Floats, norm: Floats, /
) -> None: ...
def solve_upper(
    instructions: int, R: Floats, right: HostArray, transpose: bool, solution: Floats, /
) -> None: ...
