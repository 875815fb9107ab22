import doctest
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from tests.helpers import close

ROOT = Path(__file__).parents[1]


def example(name):
    return pytest.importorskip(f"examples.{name}", exc_type=ModuleNotFoundError)


@pytest.mark.broad
def test_mauna_loa(tmp_path):
    result = example("mauna_loa").main(tmp_path)
    assert result.converged
    assert result.log_marginal_likelihood > -115.06
    assert (tmp_path / "mauna_loa.png").exists()


@pytest.mark.broad
@pytest.mark.exhaustive
def test_nuts():
    samples = example("nuts").main(draws=100)
    assert np.median(samples["noise_variance"]) == pytest.approx(0.04, rel=0.5)


@pytest.mark.broad
@pytest.mark.exhaustive
def test_deep_kernel():
    evidence, error = example("deep_kernel").main(steps=300)
    assert evidence > 30
    assert error < 0.05


@pytest.mark.broad
@pytest.mark.exhaustive
def test_classification(tmp_path):
    chances, rates = example("classification").main(tmp_path)
    assert [chances[place].argmax() for place in [(40, 15), (15, 25), (30, 55)]] == [0, 1, 2]
    assert rates[:30].mean() > 3 * rates[-60:].mean()


@pytest.mark.broad
@pytest.mark.exhaustive
def test_kalman(tmp_path):
    fitted, (raw_error, smoothed_error) = example("kalman").main(tmp_path)
    assert fitted.converged
    assert smoothed_error < raw_error / 2


@pytest.mark.broad
def test_sleepstudy(tmp_path):
    own, shrunk = example("sleepstudy").main(tmp_path)
    close(shrunk.mean(0), own.mean(0))
    assert (shrunk.std(0) < own.std(0)).all()


@pytest.mark.exhaustive
def test_bayesian_optimisation():
    assert example("bayesian_optimisation").main() == pytest.approx(0.757, abs=0.005)


def test_volcano(tmp_path):
    rmse, covered = example("volcano").main(tmp_path)
    assert rmse < 0.7
    assert 0.9 < covered < 0.99


def test_fill_table():
    filled, relative_error = example("fill_table").main()
    assert (filled.variance > 0).sum() == 44
    assert relative_error < 0.6


def test_learn_covariance_reaches_the_fixed_point_of_em():
    p, x = example("learn_covariance").main()
    mean, covariance = np.nanmean(x, 0), np.diag(np.nanvar(x, 0))
    for _ in range(60):
        filled, uncertainty = x.copy(), np.zeros((4, 4))
        for row in filled:
            gap = np.isnan(row)
            slope = np.linalg.solve(covariance[~gap][:, ~gap], covariance[~gap][:, gap]).T
            row[gap] = mean[gap] + slope @ (row - mean)[~gap]
            uncertainty[np.ix_(gap, gap)] += (
                covariance[gap][:, gap] - slope @ covariance[~gap][:, gap]
            )
        mean, covariance = filled.mean(0), np.cov(filled.T, ddof=0) + uncertainty / len(x)
    close((p.mean, p.covariance), (mean, covariance), 1e-6)


def test_old_faithful():
    x, log_likelihood = example("old_faithful").main()
    oracle = GaussianMixture(2, tol=1e-12, reg_covar=0, random_state=0).fit(x)
    close(log_likelihood, len(x) * oracle.score(x))


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_the_code_in_the_docs_runs(page, capsys):
    """A page's Python blocks run in order, and `# -> text` states what a line prints."""
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    exec(compile(code, page.name, "exec"), {"__name__": "page"})
    expected = "".join(line + "\n" for line in re.findall(r"# -> (.*)", code))
    assert doctest.OutputChecker().check_output(
        expected, capsys.readouterr().out, doctest.NORMALIZE_WHITESPACE
    )
