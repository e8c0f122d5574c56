import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.stats import kstest, multivariate_normal, multivariate_t, norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct, Matern

import cp4gen
from cp4gen.tabular.kernel import _gradient, regress
from cp4gen.tabular.margins import Student


def reference_kernel(logs):
    """scikit-learn's kernel for these parameters, and the scaling of the features before it."""
    kernel = np.exp(logs[0]) * Matern(1, nu=1.5) + np.exp(logs[1]) * DotProduct(0) + 1
    return kernel, np.exp(logs[3:]) / np.sqrt(len(logs) - 3), np.exp(logs[2]) + 1e-5


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 3))
    return x, np.sin(x[:, :2]) + 0.2 * rng.normal(size=(40, 2))


@pytest.mark.filterwarnings("ignore:divide by zero")
def test_predictions_and_left_out_predictions_are_scikit_learns(rows):
    x, y = rows
    regression, left_out = regress(x, y)
    kernel, stretch, noise = reference_kernel(regression.logs)
    theirs = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None)
    expected = theirs.fit(x * stretch, y).predict((x + 1) * stretch)
    np.testing.assert_allclose(regression(x + 1), expected, atol=1e-6)
    expected = theirs.fit(x[1:] * stretch, y[1:]).predict(x[:1] * stretch)
    np.testing.assert_allclose(left_out[:1], expected, atol=1e-6)


def test_the_gradient_is_that_of_the_marginal_likelihood(rows):
    x, y = rows

    def loss(logs):
        kernel, stretch, noise = reference_kernel(logs)
        law = multivariate_normal(cov=kernel(x * stretch) + noise * np.eye(40))
        return np.sqrt(2) * 3 * logs[3:].var() / 2 - law.logpdf(y.T).sum()

    logs = np.array([0.1, -1, -2, 0.3, -0.4, 0])
    np.testing.assert_allclose(_gradient(x, y, logs), approx_fprime(logs, loss, 1e-6), atol=1e-3)


def test_the_residual_law_is_scipys_student():
    root = np.array([[2.0, 0], [1, 0.5]])
    ours, theirs = Student(np.array(5.0), root), multivariate_t(shape=root @ root.T, df=5)
    points = ours.from_noise(np.random.default_rng(0).normal(size=(3000, 2)))
    np.testing.assert_allclose(ours.log_prob(points), theirs.logpdf(points))
    assert kstest(points[:, 0] / 2, "t", (5,)).pvalue > 0.01


def test_a_small_skewed_table_with_idle_columns_is_not_overfitted():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(1150, 20)), np.ones(1150)]
    logs = X[:, :2] + 0.3 * rng.normal(size=(1150, 2))
    generator = cp4gen.GaussianProcess().fit(X[:150], np.exp(logs[:150]))
    truth = (norm.logpdf(logs, X[:, :2], 0.3) - logs).sum(axis=1)
    assert 0 < (truth - generator.log_prob(X, np.exp(logs)))[150:].mean() < 0.4


def test_a_saved_generator_draws_the_same_members(rows, tmp_path):
    generator = cp4gen.GaussianProcess(seed=3).fit(*rows)
    generator.save(tmp_path / "generator.npz")
    members = cp4gen.load(tmp_path / "generator.npz").sample(rows[0], 5)
    np.testing.assert_array_equal(members, generator.sample(rows[0], 9)[:, :5])
    with pytest.raises(ValueError, match="not trained"):
        cp4gen.GaussianProcess().sample(rows[0])
