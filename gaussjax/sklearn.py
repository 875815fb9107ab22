"""scikit-learn estimators. Needs the extra `sklearn`.

They compute in float64 whatever JAX's configuration is, and leave it alone. What they learn is
held in NumPy arrays, so that pickling keeps its precision.
"""

import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from scipy.special import expit

import gaussjax as gj
from gaussjax._checks import ArrayLike
from gaussjax._extras import extra
from gaussjax.fitting.parameters import Paths

with extra("sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["GPClassifier", "GPRegressor", "KernelRidge"]


def _in_float64(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        with jax.enable_x64(True):
            return method(*args, **kwargs)

    return call


def _padded(*arrays: np.ndarray) -> tuple[np.ndarray, ...]:
    """The arrays with their last row repeated up to a round size, and a mask of the real rows.

    The folds of a cross-validation then share one compilation.
    """
    count = len(arrays[0])
    step = 64 if count <= 256 else max(16, 2 ** (count.bit_length() - 6))
    rows = np.arange(-(-count // step) * step)
    return *(array[np.minimum(rows, count - 1)] for array in arrays), rows < count


class _KernelEstimator(BaseEstimator):
    kernel: Any

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn. `kernel__lengthscale` and the like replace the kernel by a copy."""
        nested = {name[8:]: params.pop(name) for name in list(params) if name[:8] == "kernel__"}
        super().set_params(**params)
        if nested:
            with jax.enable_x64(True):
                self.kernel = self._kernel().replace(**nested)
        return self

    def _kernel(self) -> gj.kernels.Kernel:
        return gj.kernels.RBF() if self.kernel is None else self.kernel

    def _new_points(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=np.float64)


class _ProcessEstimator(_KernelEstimator):
    optimize: bool
    freeze: Paths

    def _learn(self, model: Any, X: np.ndarray, y: np.ndarray) -> Self:
        data = _padded(X, y.astype(np.float64))
        if self.optimize:
            result = gj.fit(model, *data, freeze=self.freeze)
            model, evidence = result.model, result.log_marginal_likelihood
        else:
            evidence = model.log_marginal_likelihood(*data)
        self.model_, self.posterior_ = jax.device_get((model, model.condition(*data)))
        self.log_marginal_likelihood_value_ = float(evidence)
        return self


class GPRegressor(RegressorMixin, _ProcessEstimator):
    """Gaussian process regression, with the parameters chosen by `gj.fit`.

    `kernel` (by default RBF), `noise_variance` and `mean` are as for `gj.GP`, and `freeze` as for
    `gj.fit`; `optimize=False` keeps them all. Fitting sets `model_`, `posterior_` and
    `log_marginal_likelihood_value_`.

    >>> X = np.linspace(0, 6, 20)[:, None]
    >>> print(GPRegressor().fit(X, 100 * np.sin(X[:, 0])).predict([[1.5]]).round(1))
    [99.7]
    """

    def __init__(
        self,
        kernel: gj.kernels.Kernel | None = None,
        noise_variance: float = 1.0,
        mean: Any = 0.0,
        optimize: bool = True,
        freeze: Paths = (),
    ) -> None:
        self.kernel, self.noise_variance, self.mean = kernel, noise_variance, mean
        self.optimize, self.freeze = optimize, freeze

    @_in_float64
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from `X` (n, d) and `y` (n,)."""
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        return self._learn(gj.GP(self._kernel(), self.noise_variance, self.mean), X, y)

    @_in_float64
    def predict(self, X: ArrayLike, return_std: bool = False, return_cov: bool = False) -> Any:
        """The mean (m,), and on request the spread of new targets, noise included."""
        X = self._new_points(X)
        if return_std and return_cov:
            raise ValueError("Ask for at most one of return_std and return_cov.")
        if return_cov:
            joint, noise = self.posterior_.joint(X), self.model_.noise_variance
            return np.array(joint.mean), np.array(joint.covariance) + noise * np.eye(len(X))
        if not return_std:
            return np.array(self.posterior_.predict_mean(_padded(X)[0]))[: len(X)]
        targets = self.posterior_.predict(_padded(X)[0])
        return np.array(targets.mean)[: len(X)], np.sqrt(np.array(targets.variance))[: len(X)]


class GPClassifier(ClassifierMixin, _ProcessEstimator):
    """Gaussian process classification by `gj.LatentGP`, for labels of any kind.

    Two classes get the logistic link and more the softmax. The parameters and fitted attributes
    are as for `GPRegressor`, with `classes_`.

    >>> classifier = GPClassifier(optimize=False).fit([[0], [1], [4]], ["no", "no", "yes"])
    >>> print(classifier.predict([[0.5], [4]]))
    ['no' 'yes']
    """

    def __init__(
        self, kernel: gj.kernels.Kernel | None = None, optimize: bool = True, freeze: Paths = ()
    ) -> None:
        self.kernel, self.optimize, self.freeze = kernel, optimize, freeze

    @_in_float64
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from `X` (n, d) and the labels `y` (n,)."""
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if (count := len(self.classes_)) < 2:
            raise ValueError(f"y must hold at least 2 classes, got 1 class: {self.classes_}.")
        options = {"likelihood": gj.Categorical, "classes": count} if count > 2 else {}
        return self._learn(gj.LatentGP(self._kernel(), **options), X, codes)

    @_in_float64
    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The probabilities (m, classes), with the latent functions integrated out."""
        X = self._new_points(X)
        labels = self.posterior_.predict(_padded(X)[0])
        if len(self.classes_) > 2:
            return np.array(labels.probabilities)[: len(X)]
        return expit(np.outer(labels.logit, [-1, 1]))[: len(X)]

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likeliest label at each row of `X`."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]


class KernelRidge(MultiOutputMixin, RegressorMixin, _KernelEstimator):
    """Kernel ridge regression by `gj.kernel_ridge`, for `y` of shape (n,) or (n, targets).

    With a list as `penalty`, each target gets the one with the least leave-one-out error.
    Fitting sets `ridge_`, `dual_coef_`, `intercept_` and `penalty_`.

    >>> print(KernelRidge(penalty=1).fit([[0]], [2]).predict([[0]]))
    [1.]
    """

    def __init__(
        self,
        kernel: gj.kernels.Kernel | None = None,
        penalty: ArrayLike = 1.0,
        intercept: bool = False,
    ) -> None:
        self.kernel, self.penalty, self.intercept = kernel, penalty, intercept

    @_in_float64
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from `X` (n, d) and `y`."""
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True, multi_output=True)
        points, targets, seen = _padded(X, np.asarray(y, np.float64))
        ridge = gj.kernel_ridge(
            self._kernel(), points, targets.T, self.penalty, self.intercept, seen
        )
        self.ridge_ = jax.device_get(ridge)
        self.dual_coef_ = self.ridge_.weights.T[: len(X)]
        self.intercept_, self.penalty_ = self.ridge_.intercept, self.ridge_.penalty
        return self

    @_in_float64
    def predict(self, X: ArrayLike) -> np.ndarray:
        """The values at `X` (m, d): (m,) or (m, targets)."""
        X = self._new_points(X)
        return np.array(self.ridge_.predict(_padded(X)[0])).T[: len(X)]
