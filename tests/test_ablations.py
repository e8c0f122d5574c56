from pathlib import Path

import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from cp4gen.mixtures.em import EMFit
from cp4gen.mixtures.kmeans import cluster_labels
from helpers.samples import two_modes
from helpers.terminal import script


@pytest.mark.parametrize(("d", "k"), [(1, 2), (2, 3), (3, 4)])
def test_em_matches_scikit_learn_from_the_same_start(d, k):
    ensembles = np.ascontiguousarray(two_modes(6, members=60, d=d)[0])
    ours = EMFit(k, beta=0.05)(ensembles)
    for case, labels in enumerate(cluster_labels(ensembles, k, seed=0)):
        clusters = [ensembles[case, labels == label] for label in range(k)]
        theirs = GaussianMixture(
            k,
            reg_covar=0.05**2,
            weights_init=np.bincount(labels) / len(labels),
            means_init=[points.mean(axis=0) for points in clusters],
            precisions_init=[
                np.linalg.inv(np.cov(points.T, bias=True) + 0.05**2 * np.eye(d))
                for points in clusters
            ],
        ).fit(ensembles[case])
        factors = ours.factors[case]
        np.testing.assert_allclose(ours.centers[case], theirs.means_, atol=1e-8)
        np.testing.assert_allclose(factors @ factors.swapaxes(1, 2), theirs.covariances_, atol=1e-8)
        peaks = theirs.weights_ / np.sqrt(np.linalg.det(2 * np.pi * theirs.covariances_))
        np.testing.assert_allclose(ours.offsets[case], -np.log(peaks), atol=1e-7)


def test_em_takes_identical_and_missing_members():
    mixture = EMFit(3, beta=0.5)(np.array([[[2.0], [2.0], [np.nan], [2.0]]]))
    assert mixture.score(np.array([[[2.0]]]))[0, 0] == pytest.approx(0.5 * np.log(np.pi / 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("study", "methods", "varied", "values"),
    [
        ("k", ["CP4Gen"], "k", [*range(1, 11), 12]),
        ("em", ["K-means", "EM"], "k", [*range(1, 11)]),
        ("ensemble", ["PCP", "CP4Gen", "Auto"], "members", [10, 12]),
    ],
)
def test_each_study_writes_its_table_and_figure(terminal, study, methods, varied, values):
    rows = terminal.json("ablate", "--study", study, "--dataset", "lorenz63", "--n_ens", 12)
    assert [(row["method"], row[varied]) for row in rows] == [
        (m, v) for m in methods for v in values
    ]
    assert all(0.85 < row["coverage"] < 0.95 for row in rows)
    assert sorted(path.suffix for path in Path("output").iterdir()) == [".csv", ".pdf", ".png"]


@pytest.mark.slow
def test_figure_4_shows_fewer_intervals_for_cp4gen(tmp_path):
    done = script(
        "figures/figure4_intervals.py", "--datasets", "moon", "--n_epochs", 5, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    _, pcp, cp4gen = done.stdout.splitlines()[-1].split()
    assert float(cp4gen) <= float(pcp)
    assert (tmp_path / "output/figures/figure4_intervals.pdf").exists()
