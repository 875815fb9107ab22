"""The immutable pytree base of every distribution, kernel and model."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gaussjax._checks import Domain, as_floats, cast, check_domain

T = TypeVar("T")


def field(
    domain: Domain | None = None,
    *,
    rank: int | None = None,
    max_rank: int | None = None,
    default: Any = dataclasses.MISSING,
) -> Any:
    """Declare an array parameter of a `Pytree`.

    Args:
        domain: The values allowed, such as `POSITIVE`. Others raise, or give NaN under a trace.
        rank: The number of axes of one object's value; further leading axes are batch axes.
            Without it, all the axes given to the constructor belong to one object.
        max_rank: The most axes accepted, where `rank` is not given.
        default: The default value.

    >>> class Decay(gj.Pytree):
    ...     rate: jax.Array = gj.field(gj.POSITIVE, rank=0, default=1.0)
    >>> Decay([1, 2, 3]).batch_shape
    (3,)
    """
    metadata = {"domain": domain, "rank": rank, "max_rank": max_rank}
    return dataclasses.field(default=default, metadata=metadata)


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """Declare a hashable field that is no array; each new value compiles anew.

    >>> class Power(gj.Pytree):
    ...     degree: int = gj.static(default=2)
    >>> jax.tree.leaves(Power())
    []
    """
    return dataclasses.field(default=default, metadata={"static": True})


class derived:
    """A property that a subclass may replace by a field of the same name."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else self.compute(instance)


class Pytree:
    """A frozen dataclass that passes through every JAX transformation.

    The constructor converts and validates the fields and pads them to one batch rank.
    Unflattening skips all that, since JAX rebuilds objects around arbitrary leaves. Only each
    leaf's rank within one object is recorded, so the batch shape follows the arrays.

    >>> class Line(gj.Pytree):
    ...     slope: jax.Array
    ...     def __call__(self, x):
    ...         return self.slope @ x
    >>> lines = jax.vmap(Line)(jnp.ones((5, 2)))
    >>> lines, lines.batch_shape
    (Line(slope=f64[5,2]), (5,))
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    _leaf_names: ClassVar[tuple[str, ...]]
    _static_names: ClassVar[tuple[str, ...]]
    _PATH_NAMES: ClassVar[dict[str, str]] = {}
    """Fields that go by another name, or by none, in the path of a parameter."""

    if TYPE_CHECKING:  # The generated constructors take anything that converts to the fields.

        def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True, eq=False, repr=False)  # type: ignore[call-overload]
        fields = dataclasses.fields(cls)
        cls._leaf_names = tuple(f.name for f in fields if "static" not in f.metadata)
        cls._static_names = (*(f.name for f in fields if "static" in f.metadata), "_ranks")
        jax.tree_util.register_pytree_with_keys(
            cls, cls._flatten_with_keys, cls._unflatten, cls._flatten
        )

    def __post_init__(self) -> None:
        # Set by `replace`, whose values carry the object's batch axes.
        batch_rank = vars(self).pop("_batch_rank", 0)
        ranks: list[int] = []
        for name in self._leaf_names:
            spec = self.__dataclass_fields__[name].metadata
            value = getattr(self, name)
            if value is not None or self.__dataclass_fields__[name].default is not None:
                value = _converted(name.lstrip("_"), value, spec.get("domain"))
            self._set(**{name: value})
            for part in jax.tree.leaves(value, is_leaf=_is_pytree):
                ranks += _part_ranks(self, name, part, spec, batch_rank)
        self._set(_ranks=tuple(ranks))
        self._pad()

    def _set(self, **values: Any) -> None:
        vars(self).update(values)

    def _pad(self) -> None:
        leaves, structure = jax.tree.flatten(self)
        batch_rank = len(self.batch_shape)
        missing = [
            batch_rank + r - np.ndim(x) for x, r in zip(leaves, leaf_ranks(self), strict=True)
        ]
        if any(missing):
            padded = [jnp.expand_dims(x, range(k)) for x, k in zip(leaves, missing, strict=True)]
            self._set(**vars(jax.tree.unflatten(structure, padded)))

    def _flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        values = vars(self)
        return [values[n] for n in self._leaf_names], tuple([values[n] for n in self._static_names])

    def _flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        children, statics = self._flatten()
        keys = map(jax.tree_util.GetAttrKey, self._leaf_names)
        return list(zip(keys, children, strict=True)), statics

    @classmethod
    def _unflatten(cls, statics: tuple[Any, ...], children: Any) -> Self:
        self = object.__new__(cls)
        vars(self).update(
            zip(cls._leaf_names + cls._static_names, (*children, *statics), strict=True)
        )
        return self

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes of the arrays, broadcast together."""
        shapes = batch_shapes(jax.tree.leaves(self), leaf_ranks(self))
        try:
            return np.broadcast_shapes(*set(shapes))
        except ValueError:
            raise ValueError(
                f"The batch (leading) axes of {self!r} must broadcast together, got "
                f"{sorted(set(shapes))}. Give each part the same batch shape, or none."
            ) from None

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some fields changed.

        >>> gj.kernels.RBF(lengthscale=2.0).replace(variance=3.0)
        RBF(lengthscale=2, variance=3)
        """
        if forms := [name for name in changes if f"_{name}" in self._leaf_names]:
            # One parameter that is held in either of two forms, such as a logit.
            emptied = {name: None for name in self._leaf_names if name[0] == "_"}
            changes = emptied | {
                ("_" * (name in forms)) + name: value for name, value in changes.items()
            }
        if unknown := changes.keys() - self.__dataclass_fields__.keys():
            raise ValueError(
                f"{type(self).__name__} has no field {sorted(unknown)}; "
                f"its fields are {list(self.__dataclass_fields__)}."
            )
        changed = copy.copy(self)
        changed._set(**changes, _batch_rank=len(self.batch_shape))
        changed.__post_init__()
        return changed

    def __repr__(self) -> str:
        shown = (
            f"{f.name.lstrip('_')}={_describe(getattr(self, f.name))}"
            for f in dataclasses.fields(self)
            if getattr(self, f.name) is not None and (f.name[0] != "_" or f.metadata.get("domain"))
        )
        return f"{type(self).__name__}({', '.join(shown)})"


def leaf_ranks(tree: Pytree) -> tuple[int, ...]:
    """For each leaf, how many trailing axes belong to one batch member."""
    return vars(tree)["_ranks"]


def batch_shapes(leaves: list[Any], ranks: tuple[int, ...]) -> list[tuple[int, ...]]:
    return [np.shape(x)[: np.ndim(x) - rank] for x, rank in zip(leaves, ranks, strict=True)]


def astype(tree: T, dtype: np.dtype) -> T:
    """`tree` with its floating-point leaves in `dtype`."""

    def convert(leaf: Any) -> Any:
        leaf = leaf if hasattr(leaf, "dtype") else np.asarray(leaf)
        return cast(leaf, dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    return jax.tree.map(convert, tree)


class Leaf(NamedTuple):
    """An array in a tree. `domain` is that of its field, if it declares one."""

    path: str
    value: Any
    domain: Domain | None
    owner: Pytree | None
    is_internal: bool


def named_leaves(
    tree: Any, path: tuple[str, ...] = (), owner: Pytree | None = None, internal: bool = False
) -> Iterator[Leaf]:
    """The leaves of any tree, in their order, with paths such as "kernel.terms.0.variance"."""
    for keys, node in jax.tree.leaves_with_path(tree, is_leaf=_is_pytree):
        here = (*path, *(jax.tree_util.keystr((key,), simple=True) for key in keys))
        if not isinstance(node, Pytree):
            yield Leaf(".".join(filter(None, here)), node, None, owner, internal)
            continue
        for name in node._leaf_names:
            value, domain = (
                getattr(node, name),
                node.__dataclass_fields__[name].metadata.get("domain"),
            )
            there = (*here, node._PATH_NAMES.get(name, name.lstrip("_")))
            if domain is not None and isinstance(value, Array | np.ndarray | float):
                yield Leaf(".".join(filter(None, there)), value, domain, node, internal)
            else:
                yield from named_leaves(value, there, node, internal or name[0] == "_")


def parameters(tree: Any) -> Iterator[tuple[str, Any, Domain]]:
    """The path, value and domain of every parameter in `tree` that declares a domain."""
    return ((leaf.path, leaf.value, leaf.domain) for leaf in named_leaves(tree) if leaf.domain)


def in_domain(*trees: Any) -> Array:
    """Whether every parameter of these unbatched objects lies in its domain."""
    flags = (jnp.all(domain.contains(value)) for _, value, domain in parameters(trees))
    return functools.reduce(jnp.logical_and, flags, jnp.array(True))


def check_parameters(tree: Pytree) -> None:
    """Repeat the constructor's checks, which `tree.map` and optimisers go around."""
    for path, value, domain in parameters(tree):
        check_domain(path, value, domain)


def _is_pytree(value: object) -> bool:
    return isinstance(value, Pytree)


def _converted(name: str, value: Any, domain: Domain | None) -> Any:
    """Numbers become a checked floating-point array; nested objects pass through."""
    if callable(value) or isinstance(value, Pytree):
        return _with_array_leaves(value)
    if domain is None:
        leaves = jax.tree.leaves(value, is_leaf=_is_pytree)
        is_numbers = isinstance(value, list | float | int) and all(map(np.isscalar, leaves))
        if not is_numbers and not (isinstance(value, np.ndarray) and value.dtype.kind == "f"):
            return value
    numbers = as_floats(name, value)
    if domain is not None:
        check_domain(name, numbers, domain)
    if isinstance(numbers, Array):
        return numbers
    with jax.ensure_compile_time_eval():
        return jax.device_put(numbers.copy())


@dataclasses.dataclass(frozen=True)
class Skeleton:
    """All of a tree but its arrays. It crosses `jit` as a constant."""

    structure: Any
    constants: tuple[Any, ...]

    @staticmethod
    def split(tree: Any) -> tuple["Skeleton", tuple[Any, ...]]:
        leaves, structure = jax.tree.flatten(tree)
        kinds = Array | np.ndarray | np.generic | float
        constants = tuple(None if isinstance(x, kinds) else x for x in leaves)
        arrays = tuple(x if isinstance(x, kinds) else None for x in leaves)
        return Skeleton(structure, constants), arrays

    def filled(self, arrays: Any) -> Any:
        pairs = zip(arrays, self.constants, strict=True)
        return self.structure.unflatten([c if a is None else a for a, c in pairs])

    def __call__(self, arrays: Any, *args: Any) -> Any:
        return self.filled(arrays)(*args)


def _with_array_leaves(value: Any) -> Any:
    """Let a plain function, or a network that holds some, cross `jit`."""
    if isinstance(value, Pytree):
        return value
    skeleton, arrays = Skeleton.split(value)
    return value if all(x is not None for x in arrays) else jax.tree_util.Partial(skeleton, arrays)


def _part_ranks(owner: Pytree, name: str, part: Any, spec: Any, batch_rank: int) -> tuple[int, ...]:
    if isinstance(part, Pytree):
        return leaf_ranks(part)
    rank, max_rank = spec.get("rank"), spec.get("max_rank")
    if rank is None or callable(getattr(owner, name)):
        rank = max(np.ndim(part) - batch_rank, 0)
    if np.ndim(part) < rank:
        raise ValueError(f"{name} must have at least {rank} axes, got shape {np.shape(part)}.")
    if max_rank is not None and rank > max_rank:
        raise ValueError(
            f"{name} must be a scalar{' or a vector' * max_rank}, got shape {np.shape(part)}. "
            f"For a batch, use jax.vmap({type(owner).__name__}) or stack several with jax.tree.map."
        )
    return (rank,)


def _describe(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_describe, value))})"
    if not isinstance(value, Array | np.ndarray):
        return repr(value)
    if value.ndim == 0 and not isinstance(value, jax.core.Tracer):
        return f"{value.item():g}"
    return f"{value.dtype.kind}{8 * value.dtype.itemsize}[{','.join(map(str, value.shape))}]"
