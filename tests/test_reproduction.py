import numpy as np
import pytest

from benchmarks import baseline
from cp4gen.experiments.settings import Settings
from cp4gen.geometry.box import paper_volume
from cp4gen.main import run_experiment
from figures.figure3_climate_case_study import case_study
from figures.paper_sets import load_climate, paper_regions
from figures.table3_climate import PUBLISHED, table3

pytestmark = pytest.mark.slow

# Threshold, cases covered and whole volume, from an independent implementation.
INDEPENDENT = {
    ("precip_2", "PCP"): (165.5419, 2766, 0.008417),
    ("precip_2", "CP4Gen"): (-2.692868, 2736, 0.007286),
    ("precip_2n", "PCP"): (88375.58, 2960, 5.835),
    ("precip_2n", "CP4Gen"): (3.321943, 2964, 5.8099),
    ("precip_3", "PCP"): (251.0255, 2999, 0.0006752),
    ("precip_3", "CP4Gen"): (-5.943580, 3001, 0.00048944),
    ("precip_4", "PCP"): (1215.744, 2881, 0.0003300),
    ("precip_4", "CP4Gen"): (-5.035161, 2856, 0.00027621),
}


def test_table_3(data_path):
    rows = table3(data_path)
    assert len(rows) == 8
    for row in rows:
        key = row["dataset"], row["method"]
        (threshold, covered, whole), (coverage, volume) = INDEPENDENT[key], PUBLISHED[key]
        assert row["covered"] == covered
        assert f"{row['coverage']:.3f}" == coverage
        assert row["threshold"] == pytest.approx(threshold, rel=1e-5)
        assert row["whole_volume"] == pytest.approx(whole, rel=1e-3)
        assert round(row["complexity"]) == (30 if row["method"] == "PCP" else 1)
        if row["dataset"].startswith("precip_2"):
            assert f"{row['box_volume']:.4f}" == volume
        else:
            assert row["box_volume"] == pytest.approx(float(volume), rel=1e-3)


@pytest.mark.parametrize("name", ["precip_2", "precip_2n", "precip_3", "precip_4"])
def test_the_papers_protocol_selects_one_cluster(data_path, name):
    result = run_experiment(Settings(name, "CP4Gen", "paper"), load_climate(name, data_path)).result
    grid = [*range(1, 11), 15, 30] if name.startswith("precip_2") else [1, 2, 3, 4, 5, 30]
    assert [row.k for row in result.rows] == grid
    assert (result.selected, result.select_on) == (0, "calib")
    assert result.rows[0].test.covered == INDEPENDENT[name, "CP4Gen"][1]
    assert result.rows[-1].test.covered == INDEPENDENT[name, "PCP"][1]


@pytest.mark.parametrize(
    ("name", "areas", "digits"),
    [("precip_2", [0.00857, 0.00811], 5), ("precip_2n", [6.5517, 5.6303], 4)],
)
def test_figure_3_areas(data_path, name, areas, digits):
    sets = case_study(name, data_path).sets
    assert [sets[method].volume()[0] for method in ("PCP", "CP4Gen")] == pytest.approx(
        areas, abs=10**-digits
    )


@pytest.mark.parametrize(("name", "tolerance"), [("precip_2", 1e-9), ("precip_3", 0.02)])
@pytest.mark.parametrize(("method", "k"), [("PCP", 30), ("CP4Gen", 1)])
def test_box_volume_matches_the_plain_estimator(data_path, name, tolerance, method, k):
    data = load_climate(name, data_path)
    region, members = paper_regions(data, method)[0], data.test.ensembles[0]
    mixture = baseline.components(members, baseline.cluster(members, k), 1e-3)
    expected = baseline.box_volume(mixture, region.thresholds[0], members)
    np.testing.assert_allclose(paper_volume(region, members[None]), expected, rtol=tolerance)
