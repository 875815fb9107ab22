"""Pictures of predictions and covariances, on matplotlib axes. Needs the extra `plot`."""

from typing import Any

import numpy as np

from gaussjax._checks import ArrayLike
from gaussjax._extras import extra
from gaussjax.distributions.mvn import MVN
from gaussjax.distributions.normal import Normal

with extra("plot"):
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.patches import Ellipse

__all__ = ["band", "ellipse"]


def band(
    x: ArrayLike,
    prediction: Normal,
    data: tuple[ArrayLike, ArrayLike] | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw the mean of `prediction` (m,) against `x` (m,), its central interval, and `data` (X, y).

    `style` goes to the line, and the band takes its colour. `ax` defaults to the current axes.

    >>> x = np.linspace(0, 3, 50)
    >>> forecast = gj.GP(gj.kernels.RBF()).condition([1, 2], [1, 0]).predict(x)
    >>> len(band(x, forecast, data=([1, 2], [1, 0]), ax=plt.Figure().add_subplot()).lines)
    2
    """
    positions = np.asarray(x)
    if prediction.mean.ndim != 1 or positions.shape not in (
        prediction.mean.shape,
        (*prediction.mean.shape, 1),
    ):
        raise ValueError(
            f"x and prediction must both have shape (m,), got {positions.shape} and "
            f"{prediction.mean.shape}. Pick one input and one batch member."
        )
    ax = ax or plt.gca()
    order = np.argsort(positions.ravel())
    positions, mean, low, high = (
        np.ravel(a)[order] for a in (positions, prediction.mean, *prediction.interval(level))
    )
    style.setdefault("label", "mean")
    (line,) = ax.plot(positions, mean, **style)
    label = f"{100 * level:g}% band"
    ax.fill_between(positions, low, high, color=line.get_color(), alpha=0.25, lw=0, label=label)
    if data is not None:
        ax.plot(*map(np.ravel, data), "k.", markersize=3, label="data")
    return ax


def ellipse(p: MVN, level: float = 0.95, ax: Axes | None = None, **style: Any) -> Axes:
    """Outline, for each member of a two-dimensional `p`, the region of probability `level`.

    It is where the squared Mahalanobis distance is -2 ln(1 - level). `style` goes to the patches.

    >>> p = gj.MVN([[0, 0], [3, 1]], [[2, 1], [1, 2]])
    >>> len(ellipse(p, ax=plt.Figure().add_subplot()).patches)
    2
    """
    if p.dim != 2:
        raise ValueError(f"p must have 2 dimensions, got {p.dim}. Use p.marginalize(keep=[i, j]).")
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, got {level}. Write 95% as 0.95.")
    ax = ax or plt.gca()
    covariances = np.asarray(p.covariance).reshape(-1, 2, 2)
    means = np.broadcast_to(p.mean, (*p.batch_shape, 2)).reshape(-1, 2)
    for mean, variances, axes in zip(means, *np.linalg.eigh(covariances), strict=True):
        width, height = 2 * np.sqrt(-2 * np.log1p(-level) * np.maximum(variances, 0))
        angle = np.degrees(np.arctan2(axes[1, 0], axes[0, 0]))
        ax.add_patch(Ellipse(tuple(mean), width, height, angle=angle, **{"fill": False} | style))
    ax.autoscale_view()
    return ax
