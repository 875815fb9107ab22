"""Input conversion and validation.

Shapes are checked before a compiled call. Values are checked inside it, where a bad one
turns its batch member into NaN (`poison`); only then does NumPy look for the cause, so a
good call pays for one flag.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

T = TypeVar("T")

ArrayLike: TypeAlias = Any
"""A JAX or NumPy array, a number, a nested list, or a pandas column or table."""

Data: TypeAlias = Array | np.ndarray

NARROWING_TOLERANCE = 1e-3


class Domain(NamedTuple):
    """The values that a parameter may take. `contains` serves NumPy and JAX arrays."""

    description: str
    contains: Callable[[Any], Any]


def _is_finite(x: Any) -> Any:
    return abs(x) < np.inf


REAL = Domain("finite", _is_finite)
FIXED = Domain("finite throughout", _is_finite)
"""For data that a model holds, which no fit may change."""
SEMIDEFINITE = Domain("a finite variance or covariance", _is_finite)
"""For a covariance that a fit may make singular. Its owner checks the rest."""
NOT_NAN = Domain("a number", lambda x: x == x)
POSITIVE = Domain("positive and finite", lambda x: (x > 0) & (x < np.inf))
NEGATIVE = Domain("negative and finite", lambda x: (x < 0) & (x > -np.inf))
NON_NEGATIVE = Domain("non-negative and finite", lambda x: (x >= 0) & (x < np.inf))


def is_traced(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


def _is_elsewhere(value: object) -> bool:
    """Whether other processes hold part of it."""
    return isinstance(value, Array) and not (
        value.is_fully_addressable or value.is_fully_replicated
    )


def as_numbers(name: str, value: ArrayLike) -> Data:
    """An array of real numbers, in the precision and on the device where it came."""
    if isinstance(value, np.ma.MaskedArray):
        value = value.astype(float).filled(np.nan)
    if not isinstance(value, Array):
        try:
            value = np.asarray(value)
            if value.dtype == object:
                value = value.astype(float)
        except jax.errors.TracerArrayConversionError:
            value = jnp.asarray(value)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if value.dtype.kind not in "fiub" and not jnp.issubdtype(value.dtype, jnp.floating):
        raise ValueError(
            f"{name} must hold real numbers, got dtype {value.dtype}. Convert it to numbers "
            "first (for dates, the time since a start of your choice)."
        )
    return value


def float_type(*data: ArrayLike, default: Any = float) -> np.dtype:
    """The precision that the data ask for. Lists, Python numbers and integers ask for none."""
    sizes = [
        dtype.itemsize
        for value in data
        if not getattr(value, "weak_type", False)
        for dtype in _dtypes(value)
        if dtype.kind in "fV"
    ]
    if sizes:
        default = np.float64 if max(sizes) > 4 else np.float32
    return jax.dtypes.canonicalize_dtype(default)


def _dtypes(value: ArrayLike) -> list[Any]:
    if hasattr(value, "dtype"):
        return [value.dtype]
    return list(getattr(value, "dtypes", ()))


def cast(value: Data, dtype: np.dtype) -> Data:
    same = value.dtype == dtype and not getattr(value, "weak_type", False)
    return value if same else value.astype(dtype)


def as_floats(name: str, value: ArrayLike, dtype: np.dtype | None = None) -> Data:
    return cast(as_numbers(name, value), float_type(value) if dtype is None else dtype)


def broadcast(value: Data, shape: tuple[int, ...]) -> Any:
    """Broadcast without leaving NumPy, so that concrete values stay open to checks."""
    return value if value.shape == shape else value.__array_namespace__().broadcast_to(value, shape)


def narrows(value: Data, dtype: np.dtype) -> bool:
    """Whether a cast to `dtype` may visibly lose digits of `value`."""
    if dtype != np.float32 or is_traced(value) or value.size == 0:
        return False
    return value.dtype.itemsize > 4 or (value.dtype.kind in "iu" and value.dtype.itemsize > 2)


def check_narrowing(name: str, value: Data, scale: np.ndarray) -> None:
    """Refuse to narrow to float32 if a value moves by over 1e-3 of its `scale`."""
    exact = np.asarray(value, np.float64)
    largest = max(np.fmax.reduce(exact, None), -np.fmin.reduce(exact, None))
    if largest * 2.0**-24 <= NARROWING_TOLERANCE * scale.min(initial=np.inf):
        return
    with np.errstate(over="ignore", invalid="ignore"):
        moved = abs(exact.astype(np.float32) - exact)
    if (bad := moved > NARROWING_TOLERANCE * scale).any():
        moved, scale = (np.broadcast_to(a, bad.shape)[bad][0] for a in (moved, scale))
        raise ValueError(
            f"{name} loses too much in float32: rounding moves it by {moved:.3g}, and "
            f"differences of {scale:.3g} matter (a range, lengthscale or standard deviation). "
            "Centre it by subtracting an offset, or enable x64 with "
            "jax.config.update('jax_enable_x64', True) and pass all data as float64."
        )


def narrow_targets(name: str, y: Data, dtype: np.dtype, observed: Any, axis: int) -> Data:
    """Cast to `dtype`, unless that would blur the observed values beside their range on `axis`."""
    if narrows(y, dtype) and not is_traced(observed):
        seen = y if observed is None else np.where(observed, y, np.nan)
        check_narrowing(name, seen, spread(seen, axis))
    return cast(y, dtype)


def check_location(
    name: str, value: Data, dtype: np.dtype, variance: Callable[[], Any], observed: Any = None
) -> None:
    """Refuse a cast to `dtype` that would blur a mean or a point beside its standard deviation."""
    if narrows(value, dtype) and not is_traced(observed) and not is_traced(variances := variance()):
        variances = np.asarray(variances) if observed is None else np.where(observed, variances, 0)
        check_narrowing(name, value, np.sqrt(np.where(variances > 0, variances, np.inf)))


def spread(value: Data, axis: int) -> np.ndarray:
    """The range along `axis`, NaN aside; infinite for a constant, which rounding cannot blur."""
    value = np.asarray(value, np.float64)
    high, low = (pick.reduce(value, axis, keepdims=True) for pick in (np.fmax, np.fmin))
    return np.where(high > low, high, np.inf) - np.where(high > low, low, 0)


def as_mask(observed: ArrayLike) -> Data:
    mask = as_numbers("observed", observed)
    if mask.dtype != bool and mask.size:
        raise ValueError(
            f"observed must be boolean (True = seen), got dtype {mask.dtype}. "
            "For zeros and ones, pass observed=(mask == 1)."
        )
    return cast(mask, np.dtype(bool))


def per_point(name: str, values: Data, X: Data, allow_scalar: bool = False) -> Data:
    """`values` as (..., n), one for each of the points `X` (..., n, d)."""
    count = X.shape[-2]
    if values.ndim == 0 and allow_scalar:
        return values.reshape(1).repeat(count)
    if values.shape[-1:] == (count,) and values.shape != (1, 1):
        return values
    if values.shape[-2:] == (count, 1):
        return values[..., 0]
    raise ValueError(
        f"{name} must have shape (..., {count}), one entry for each row of X (read as {X.shape}), "
        f"got {values.shape}. Batch axes come first; a batch of one-input X is (..., n, 1)."
    )


def as_sample_shape(shape: Any) -> tuple[int, ...]:
    sizes = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not all(isinstance(size, int | np.integer) and size >= 0 for size in sizes):
        raise ValueError(f"sample_shape must be a tuple of sizes, such as (100,), got {shape!r}.")
    return tuple(map(int, sizes))


def first_position(bad: np.ndarray) -> str:
    """Where the first True lies, worded for an error message."""
    return f" at index {[int(i) for i in np.argwhere(bad)[0]]}" if bad.ndim else ""


def check_domain(
    name: str, value: Any, domain: Domain, where: Any = None, remedy: str = ""
) -> None:
    """Raise if a concrete `value` leaves `domain` at a place where `where` holds."""
    if any(is_traced(a) or _is_elsewhere(a) for a in (value, where)):
        return
    value = np.asarray(value)
    bad = np.logical_not(domain.contains(value))
    if where is not None:
        bad = bad & np.asarray(where)
    if bad.any():
        first = np.broadcast_to(value, bad.shape)[bad][0]
        message = f"{name} must be {domain.description}, got {first}{first_position(bad)}."
        raise ValueError(f"{message} {remedy}".strip())


def check_not_missing(name: str, value: Any, observed: Any) -> None:
    remedy = f"If NaN marks missing data, pass observed=~np.isnan({name})."
    check_domain(name, value, REAL, observed, remedy)


def poison(value: Any, valid: Array | bool | None) -> Any:
    """`value` where `valid`, else NaN. Unlike `where`, a product spoils the gradient too."""
    if valid is None or valid is True:
        return value

    def spoiled(x: Array) -> Array:
        # XLA turns a product with a converted boolean into a selection, which would keep a 0.
        factor = jnp.where(valid, 1, jnp.nan).astype(x.dtype)
        return x * factor + (factor - 1)

    return jax.tree.map(spoiled, value)


def flagged(
    function: Callable[..., T], witness: Callable[[T], Any] = lambda result: result, **options: Any
) -> Callable[..., tuple[T, Array]]:
    """Compile `function`, to return also whether the `witness` of its result holds a NaN."""

    @functools.wraps(function)
    def with_flag(*args: Any) -> tuple[T, Array]:
        result = function(*args)
        return result, jnp.stack(
            [jnp.isnan(x).any() for x in jax.tree.leaves(witness(result))]
        ).any()

    return jax.jit(with_flag, **options)


def explained(outcome: tuple[T, Array], check_inputs: Callable[[], None], otherwise: str) -> T:
    """The result of a `flagged` call, or an error that names the cause of its NaN.

    A traced result keeps its NaN, and only those inputs that are concrete can raise.
    """
    result, failed = outcome
    if is_traced(failed) or failed:
        check_inputs()
        if not any(map(is_traced, jax.tree.leaves(outcome))):
            raise ValueError(otherwise)
    return result
