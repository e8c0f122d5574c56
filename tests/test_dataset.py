import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp
from scipy.stats import chisquare, ks_2samp
from sklearn import datasets

from cp4gen.dataset import DATASETS, dataset_name, is_available, load_dataset
from cp4gen.experiments.datasets.simulated import LORENZ_LEAD, advance_lorenz, lorenz_starts
from helpers.terminal import ROOT

GRID = [(x, y) for y in np.linspace(-1.5, 1.5, 5) for x in np.linspace(-1.5, 1.5, 5)]
RING = [(1.5 * np.cos(a), 1.5 * np.sin(a)) for a in -np.pi + np.arange(8) * (np.pi / 4)]
SCIKIT_LEARN = {
    "s_curve": (datasets.make_s_curve, {}),
    "spiral": (datasets.make_swiss_roll, {}),
    "circle": (datasets.make_circles, {"factor": 0.7}),
    "moon": (datasets.make_moons, {"noise": 0.01}),
    "25-Gaussians": (datasets.make_blobs, {"centers": GRID, "cluster_std": 0.01}),
    "8-Gaussians": (datasets.make_blobs, {"centers": RING, "cluster_std": 0.01}),
}


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("CP4GEN_DATA_URL", "disabled:")
    monkeypatch.setattr(
        "cp4gen.experiments.datasets.downloads.user_cache", lambda: tmp_path / "cache"
    )


@pytest.fixture(scope="module")
def lorenz():
    return load_dataset("lorenz63")


def all_rows(table):
    splits = (table.train, table.calibration, table.test)
    return np.vstack([rows.x for rows in splits]), np.vstack([rows.y for rows in splits])


def test_the_registry_holds_the_papers_21_and_lorenz():
    kinds = pd.Series([entry.kind for entry in DATASETS.values()]).value_counts().to_dict()
    assert kinds == {"climate": 4, "simulated": 1, "synthetic": 6, "tabular": 11}
    readme = (ROOT / "data" / "README.md").read_text()
    assert [name for name in DATASETS if f"`{name}`" not in readme] == []


@pytest.mark.parametrize(
    ("typed", "name"),
    [("S_CURVE", "s_curve"), ("25-gaussians", "25-Gaussians"), ("Precip-2-N", "precip_2n")],
)
def test_names_are_matched_however_they_are_typed(typed, name):
    assert dataset_name(typed) == name


def test_mistaken_names_are_explained():
    with pytest.raises(ValueError, match=r"unknown dataset 'moons'.*precip_2, .*moon, .*meps_21"):
        load_dataset("moons")
    with pytest.raises(FileNotFoundError, match=r"no file absent\.csv"):
        load_dataset("absent.csv")
    with pytest.raises(ValueError, match="fixed response"):
        load_dataset("moon", target="x")


def test_simulated_data_loads_no_heavy_library():
    code = (
        "import sys; from cp4gen import load_dataset; load_dataset('moon');"
        "print(sorted({'pandas', 'sklearn', 'scipy', 'torch', 'pooch'} & set(sys.modules)))"
    )
    root = ROOT
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True) == "[]\n"


@pytest.mark.parametrize("name", SCIKIT_LEARN)
def test_synthetic_sets_are_scikit_learns(name):
    make, options = SCIKIT_LEARN[name]
    expected = make(5000, random_state=0, **options)[0][:, [0, -1]]
    table = load_dataset(name)
    np.testing.assert_array_equal(np.hstack(all_rows(table)), expected)
    assert (len(table.train.x), len(table.calibration.x), len(table.test.x)) == (3000, 1000, 1000)


def test_lorenz_integration_agrees_with_scipy():
    def velocity(_, s):
        return [10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]]

    starts = lorenz_starts(20)
    exact = [solve_ivp(velocity, (0, LORENZ_LEAD), s, rtol=1e-10).y[:, -1] for s in starts]
    assert np.median(np.abs(advance_lorenz(starts, LORENZ_LEAD) - exact)) < 0.02


def test_lorenz_truth_is_one_more_member(lorenz):
    for cases in (lorenz.calibration, lorenz.test):
        assert cases.ensembles.shape == (1000, 30, 2)
        ranks = (cases.ensembles < cases.observations[:, None]).sum(axis=1)
        for coordinate in ranks.T:
            assert chisquare(np.bincount(coordinate, minlength=31)).pvalue > 1e-3
    assert ks_2samp(lorenz.calibration.spread(), lorenz.test.spread()).pvalue > 1e-3
    np.testing.assert_array_equal(lorenz.true_draws[:, 0], lorenz.test.observations)


def test_lorenz_ensembles_split_between_the_wings(lorenz):
    share = (lorenz.test.ensembles[..., 0] > 0).mean(axis=1)
    assert np.mean((share > 0.1) & (share < 0.9)) > 1 / 3


def test_a_larger_lorenz_ensemble_extends_the_smaller(lorenz):
    larger = load_dataset("lorenz63", members=45)
    assert larger.test.ensembles.shape == (1000, 45, 2)
    np.testing.assert_array_equal(larger.test.ensembles[:, :30], lorenz.test.ensembles)
    np.testing.assert_array_equal(larger.calibration.observations, lorenz.calibration.observations)
    for members in (0, 10**9):
        with pytest.raises(ValueError, match="member"):
            load_dataset("lorenz63", members=members)


@pytest.mark.parametrize(
    ("name", "tag", "d"),
    [
        ("precip_2", "NSM", 2),
        ("precip_2n", "TP", 2),
        ("precip_3", "NMSM", 3),
        ("precip_4", "QM", 4),
    ],
)
def test_climate_splits_come_from_the_right_files(data_path, name, tag, d):
    data = load_dataset(name, data_path)
    folder = Path(data_path) / "Mengze"
    for cases, part, count in ((data.calibration, 2, 4300), (data.test, 1, 3249)):
        assert cases.ensembles.shape == (count, 30, d)
        assert cases.ensembles.dtype == cases.observations.dtype == np.float64
        assert (cases.ensembles == np.load(folder / f"y_hat{part}_reduce_{tag}.npy")).all()
        assert (cases.observations == np.load(folder / f"y{part}_reduce_{tag}.npy")[:, 0]).all()
    assert data.true_draws.shape == (3249, 30, d)


@pytest.mark.filterwarnings("error")  # a file that fails its checksum would warn
@pytest.mark.parametrize(
    ("name", "rows", "features", "targets", "dropped"),
    [
        ("bio", 45730, 9, ("RMSD",), 0),
        ("bike", 10886, 18, ("count",), 0),
        ("temperature", 7590, 21, ("Next_Tmin",), 162),
        ("taxi", 10000, 6, ("dropoff_loc_lon", "dropoff_loc_lat"), 0),
        ("energy", 768, 8, ("Y1", "Y2"), 0),
        ("blog_data", 52397, 280, ("comments",), 0),
    ],
)
def test_the_papers_tables(data_path, name, rows, features, targets, dropped):
    table = load_dataset(name, data_path)
    x, y = all_rows(table)
    assert (x.shape, y.shape) == ((rows, features), (rows, len(targets)))
    assert (len(table.features), table.targets, table.dropped_rows) == (features, targets, dropped)
    assert np.isfinite(x).all()
    assert np.isfinite(y).all()


def test_rows_are_shuffled_as_in_the_paper(data_path):
    raw = np.loadtxt(Path(data_path) / "energy_data.csv", delimiter=",", skiprows=1)
    order = np.arange(768)
    np.random.RandomState(0).shuffle(order)
    table = load_dataset("energy", data_path)
    np.testing.assert_allclose(np.hstack(all_rows(table)), raw[order, 1:])
    assert (len(table.train.x), len(table.calibration.x), len(table.test.x)) == (460, 154, 154)


def test_taxi_longitudes_are_called_longitudes(data_path):
    np.testing.assert_allclose(load_dataset("taxi", data_path).train.y.mean(0), [-74, 40.7], 0.01)


@pytest.mark.parametrize("name", ["facebook_1", "facebook_2", "meps_19", "meps_20", "meps_21"])
def test_facebook_and_meps_layouts(tmp_path, name):
    made_up = pd.DataFrame(np.arange(20)[:, None] + 100.0 * np.arange(54)).add_prefix("c")
    is_meps = name.startswith("meps")
    if is_meps:
        made_up = made_up.rename(columns={"c7": "UTILIZATION_reg"})
    assert not is_available(name, tmp_path)
    made_up.to_csv(tmp_path / DATASETS[name].file, index=is_meps)
    assert is_available(name, tmp_path)
    with pytest.warns(UserWarning, match="differs from the paper's copy"):
        x, y = all_rows(load_dataset(name, tmp_path))
    response = 7 if is_meps else 53
    np.testing.assert_array_equal(y // 100, response)
    np.testing.assert_array_equal(x[0] // 100, np.delete(np.arange(54), response))
    np.testing.assert_array_equal(x[:, 0], y[:, 0] % 100)


@pytest.mark.filterwarnings("ignore:.*differs from the paper's copy")
@pytest.mark.parametrize(
    ("name", "file", "content", "cause"),
    [
        ("bio", "CASP.csv", "a,b\n1,2\n", "no column RMSD"),
        ("bio", "CASP.csv", "", "No columns"),
        ("facebook_1", "facebook_1.csv", "a,b\n1,2\n", "2 columns where 54"),
        ("blog_data", "BlogFeedback.zip", "<html>", "not a zip file"),
        ("precip_2", "Mengze/y_hat2_reduce_NSM.npy", "<html>a login page</html>", "magic string"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, name, file, content, cause):
    (tmp_path / "Mengze").mkdir()
    (tmp_path / file).write_text(content)
    with pytest.raises(ValueError, match=f"cannot read .*{file}: .*{cause}"):
        load_dataset(name, tmp_path)
