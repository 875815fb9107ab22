"""The only factorisations, solves and matrix products, and all that knows the platform."""

from gaussjax._linalg.cholesky import (
    Cholesky,
    Entries,
    Rows,
    Triangle,
    assemble,
    inverse_of,
    multiply,
    quadratic_form,
    rounding_level,
    tuned_for_batches,
    weighted_plus_identity,
    with_diagonal,
)
from gaussjax._linalg.chunks import map_chunks, map_rows, sum_rows
from gaussjax._linalg.dense import solve
from gaussjax._linalg.densities import log_det_and_quadratic, log_det_of
from gaussjax._linalg.device import check_fits, tuned_for_cpu
from gaussjax._linalg.distances import squared_distances
from gaussjax._linalg.elimination import eliminate
from gaussjax._linalg.least_squares import null_space, orthonormalise
from gaussjax._linalg.members import any_member, few_at_a_time, in_cache
from gaussjax._linalg.products import (
    UNROLL,
    add_up,
    all_finite,
    diagonal,
    dot,
    gram_of_rows,
    inner,
    matmul,
    row_at,
    submatrix,
    symmetrised,
    take,
    total,
    total_of,
)
from gaussjax._linalg.qr import orthogonalise
from gaussjax._linalg.recursions import affine_recursion
from gaussjax._linalg.semidefinite import (
    RANK_MARGIN,
    Root,
    agree,
    colour,
    is_semidefinite,
    negative_tolerance,
    symmetric_entries,
    symmetric_part,
    units_of,
)
from gaussjax._linalg.spectrum import Spectrum
from gaussjax._linalg.updates import from_upper, padded, with_rows
