import jax
import numpy as np
import pytest
import scipy.linalg

import gaussjax as gj
from tests.helpers import all_nan, check_derivatives, close, definite, moments


def design_of(effect, groups=None, design=None):
    groups = effect.groups if groups is None else groups
    design = effect.design if design is None else design
    columns = np.ones((len(groups), 1)) if design is None else np.reshape(design, (len(groups), -1))
    indicators = np.equal.outer(groups, np.arange(effect.levels))
    return (indicators[:, :, None] * columns[:, None]).reshape(len(groups), -1)


def dense(model, X, y, seen=slice(None)):
    """The evidence, the mean and error covariance of (β, u), and u's covariance given β."""
    Z = np.hstack([design_of(effect) for effect in model.effects])[seen]
    X, y = X[seen], y[seen]
    G = scipy.linalg.block_diag(
        *(
            np.kron(np.eye(e.levels) if e.relationship is None else e.relationship, e.covariance)
            for e in model.effects
        )
    )
    V = Z @ G @ Z.T + float(model.noise_variance) * np.eye(len(y))
    gain, information = np.linalg.solve(V, Z @ G).T, X.T @ np.linalg.solve(V, X)
    beta = np.linalg.solve(information, X.T @ np.linalg.solve(V, y))
    r, slope = y - X @ beta, np.vstack([np.eye(len(beta)), -gain @ X])
    terms = len(y) * np.log(2 * np.pi) + np.linalg.slogdet(V)[1] + r @ np.linalg.solve(V, r)
    terms += model.reml * np.linalg.slogdet(information / (2 * np.pi))[1]
    conditional = G - gain @ Z @ G
    errors = slope @ np.linalg.solve(information, slope.T) + np.pad(conditional, (len(beta), 0))
    return -terms / 2, np.append(beta, gain @ r), errors, np.diag(conditional)


def flat(arrays):
    return np.concatenate([np.ravel(a) for a in arrays])


@pytest.mark.parametrize(("levels", "listed"), [((12, 4), False), ((200, 90), True)])
def test_crossed_slopes_a_relationship_and_gaps(levels, listed, rng):
    count = 150
    a, b, c = (rng.integers(q, size=count) for q in (*levels, 3))
    X, y, x = rng.normal(size=(count, 2)), rng.normal(size=count), rng.normal(size=(count, 2))
    effects = [
        gj.RandomEffect(b, [[1, -2], [-2, 4]], x, levels=levels[1]),
        gj.RandomEffect(a, 0.7, levels=levels[0]),
        gj.RandomEffect(c, 2.0, relationship=definite(rng, 3)),
        gj.RandomEffect(a, 0.2, x[:, 0], levels=levels[0]),
    ]
    model, seen = gj.MixedModel(effects, 0.5, reml=listed), np.arange(count) % 7 > 0
    assert (model._meetings is not None) == listed
    evidence, mean, errors, conditional = dense(model, X, y, seen)
    data = np.where(seen[:, None], X, np.nan), np.where(seen, y, np.nan), seen
    close(model.log_marginal_likelihood(*data), evidence)
    posterior = model.condition(*data)
    close(moments(posterior.fixed_effects), (mean[:2], errors[:2, :2]))
    close(flat(u.mean for u in posterior.random_effects), mean[2:])
    close(flat(u.variance for u in posterior.random_effects), np.diag(errors)[2:])
    close(flat(posterior.conditional_variances), conditional)

    groups = [b[:2], [a[5], -1], c[:2], [a[5], -1]]
    designs = [x[:2], None, None, x[:2, 0]]
    rows = np.hstack([X[:2], *map(design_of, effects, groups, designs)])
    forecast = posterior.predict(X[:2], groups, designs)
    unseen = np.array([0, 0.7 + 0.2 * x[1, 0] ** 2])
    close(
        (forecast.mean, forecast.variance),
        (rows @ mean, np.diag(rows @ errors @ rows.T) + 0.5 + unseen),
    )


def test_mrodes_animal_model():
    """Example 3.1 of Mrode (2014), with the pedigree in reverse."""
    A = gj.relationship_matrix([5, 4, 7, 5, 7, -1, -1, -1], [2, 3, 6, 6, np.nan, -1, -1, -1])[
        ::-1, ::-1
    ]
    close(A[7], [0.25, 0.25, 0.5, 0.125, 0.375, 0.5, 0.25, 1])
    model = gj.MixedModel([gj.RandomEffect([3, 4, 5, 6, 7], 20, relationship=A)], 40)
    posterior = model.condition(np.eye(2)[[0, 1, 1, 0, 0]], [4.5, 2.9, 3.9, 3.5, 5])
    both = posterior.fixed_effects, posterior.random_effects[0]
    solutions = [
        4.35850233, 3.40443001, 0.09844458, -0.0187701, -0.0410842,
        -0.00866312, -0.1857321, 0.17687209, -0.24945855, 0.18261469,
    ]  # fmt: skip
    errors = [
        4.88082357, 5.66554023, 4.34094096, 4.43664612, 4.27297922,
        4.13608581, 4.13814812, 4.20610397, 4.20407502, 4.11029997,
    ]  # fmt: skip
    close(flat(p.mean for p in both), solutions, 1e-8)
    close(flat(p.variance for p in both) ** 0.5, errors, 1e-8)


GROUPS = np.repeat(np.arange(4), 3)
TREATED = np.column_stack([np.ones(12), GROUPS > 1])
RESPONSES = np.array([
    [9, 10, 11.3, 11, 8.7, 10.3, 14, 12.1, 13.2, 12, 13.9, 13.1],
    [9.8, 10.5, 11.9, 9.7, 9.8, 11, 12.1, 12.7, 13.9, 13.6, 13.1, 13.7],
])  # fmt: skip


def test_many_responses_reach_a_variance_of_exactly_zero():
    model = gj.MixedModel([gj.RandomEffect(GROUPS)])
    result = jax.vmap(lambda y: gj.fit(model, TREATED, y))(RESPONSES)
    assert result.boundary == ["effects.0.covariance"]
    assert result.model.effects[0].covariance.tolist() == [0, 0]
    close(result.model.noise_variance, [0.911, 0.618333333333334], 1e-6)
    close(result.log_marginal_likelihood[0], -15.51508289266389)
    posterior = result.model.condition(TREATED, RESPONSES)
    close(posterior.fixed_effects.mean, [[10.05, 3], [10.45, 2.7333333333333343]])
    assert not posterior.random_effects[0].mean.any()


def test_derivatives_with_traced_groups_and_at_a_zero_variance():
    def build(variances, groups):
        effects = [
            gj.RandomEffect(g, v, levels=4)
            for g, v in zip((groups, groups[::-1] % 2), variances, strict=False)
        ]
        return gj.MixedModel(effects, variances[2])

    def evidence(variances, groups=GROUPS):
        return build(variances, groups).log_marginal_likelihood(TREATED, RESPONSES[0])

    check_derivatives(evidence, np.array([0.5, 2, 1]))
    slopes, at = jax.jit(jax.grad(evidence)), np.array([0.0, 0, 1])
    values = [
        dense(build(at + step, GROUPS), TREATED, RESPONSES[0])[0] for step in 1e-7 * np.eye(4, 3)
    ]
    close(slopes(at, GROUPS), (np.array(values[:3]) - values[3]) / 1e-7, 1e-5)
    assert all_nan(slopes(at, GROUPS + 1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gj.RandomEffect(["a", "b"]), "return_inverse"),
        (lambda: gj.RandomEffect([0, 3], levels=2), "from 0 to 1, got 0 to 3"),
        (lambda: gj.RandomEffect([0, 1], np.eye(2)), r"a variance or \(1, 1\)"),
        (lambda: gj.RandomEffect([0, 1], [[1, 2], [2, 1]], np.eye(2)), "indefinite"),
        (lambda: jax.jit(gj.RandomEffect)(GROUPS), "needed for traced groups"),
        (lambda: gj.MixedModel([gj.RandomEffect([0, 1])]).condition([1], [1]), "must have 2 rows"),
        (
            lambda: gj.MixedModel([gj.RandomEffect([0, 1])]).condition(np.ones((2, 2)), [1, 2]),
            "aliased",
        ),
        (lambda: gj.relationship_matrix([1, 0], [-1, -1]), "its own ancestor"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
