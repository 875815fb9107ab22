"""Classification by Laplace's approximation, against scikit-learn."""

import jax
import numpy as np

import gaussjax as gj
from benchmarks.harness import OURS, Row, eager, jitted


def labelled(batch, n, d):
    def make(rng):
        X = rng.normal(size=(*batch, n, d))
        logits = 2 * np.sin(X[..., 0]) + X[..., 1] * X[..., -1] - X[..., 1]
        return X, (rng.logistic(size=logits.shape) < logits).astype(float)

    return make


def sklearn_classifier(lengthscale):
    from sklearn.gaussian_process import GaussianProcessClassifier, kernels

    kernel = kernels.ConstantKernel(4.0) * kernels.RBF(lengthscale)
    return GaussianProcessClassifier(kernel, optimizer=None)


LENGTHSCALES = np.linspace(1, 3, 8)


def our_gradient(X, y):
    def evidence(logs, X, y):
        scales = jax.numpy.exp(logs)
        return gj.LatentGP(gj.kernels.RBF(scales[1:], scales[0])).log_marginal_likelihood(X, y)

    return jitted(jax.value_and_grad(evidence), np.log(np.append(4, LENGTHSCALES)), X, y)


def sklearn_gradient(X, y):
    model = sklearn_classifier(LENGTHSCALES).fit(X, y)
    return lambda: model.log_marginal_likelihood(model.kernel_.theta, True, clone_kernel=False)


def our_classifiers(X, y):
    gp = gj.LatentGP(gj.kernels.RBF(1.0, 4.0))
    return eager(lambda X, y, Z: gp.condition(X, y).predict(Z).probability, X, y, X[:, :10] + 0.1)


def sklearn_classifiers(X, y):
    model = sklearn_classifier(1.0)
    return lambda: np.array(
        [model.fit(x, t).predict_proba(x[:10] + 0.1)[:, 1] for x, t in zip(X, y, strict=True)]
    )


def our_glm(X, y):
    glm = gj.BayesianGLM(gj.MVN(0, gj.Isotropic(1, X.shape[1])))
    return lambda: glm.condition(X, y).weights.mean


def sklearn_glm(X, y):
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(solver="newton-cholesky", fit_intercept=False)
    return lambda: model.fit(X, y).coef_[0]


ROWS = [
    Row(
        "laplace-gradient",
        "evidence and gradient, n=1,000, 8 lengthscales",
        labelled((), 1000, 8),
        {OURS: our_gradient, "scikit-learn": sklearn_gradient},
        target=4,
        tolerance=1e-6,
    ),
    Row(
        "laplace-batch",
        "1,000 classifiers of n=50, each predicting 10 points",
        labelled((1000,), 50, 2),
        {OURS: our_classifiers, "scikit-learn": sklearn_classifiers},
        target=20,
        tolerance=1e-3,  # scikit-learn approximates the probabilities.
        most_rounds=3,
    ),
    Row(
        "laplace-glm",
        "logistic regression, a million rows by 50 columns",
        labelled((), 1_000_000, 50),
        {OURS: our_glm, "scikit-learn": sklearn_glm},
        tolerance=1e-3,  # scikit-learn's default tolerance.
        most_rounds=3,
    ),
]
