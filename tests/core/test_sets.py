"""A kind of set that defines only what `Sets` asks for is measured, reported and written."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cp4gen
from helpers.samples import two_modes


class Cubes(cp4gen.Sets):
    def __init__(self, centers, radii, labels):
        super().__init__(*centers.shape, labels)
        self.centers, self.radii = centers, radii

    def contains(self, points):
        return np.abs(points - self.centers).max(axis=1) <= self.radii

    def bounds(self):
        return self.centers - self.radii[:, None], self.centers + self.radii[:, None]

    def volume_estimate(self, **options):
        volume = (2 * self.radii) ** self.dimension
        return volume, np.log(volume), 0 * volume

    def take(self, cases, labels):
        return Cubes(self.centers[cases], self.radii[cases], labels)


@dataclass
class Family:
    cases: cp4gen.Cases

    def scores(self, observations):
        return np.abs(observations - self.cases.ensembles.mean(axis=1)).max(axis=1)

    def sets(self, thresholds):
        return Cubes(self.cases.ensembles.mean(axis=1), thresholds, self.cases.labels)


@dataclass
class NoFit:
    k: int = 1


class Cube(cp4gen.Predictor):
    def candidates(self, tuning):
        return [NoFit()]

    def family(self, fit, cases):
        return Family(cases)

    def scores(self, fit, cases):
        return Family(cases).scores(cases.observations)


@pytest.mark.parametrize("d", [1, 2])
def test_another_kind_of_set_is_measured_reported_and_written(terminal, d):
    model = Cube().calibrate(*two_modes(99, d=d))
    model.save("model.npz")
    ensembles, observations = two_modes(200, d=d, seed=1)
    np.savez("new.npz", ensembles=ensembles, observations=observations)
    summary = terminal.json("evaluate", "model.npz", "new.npz", "--report", "report.html")
    errors = np.abs(observations - ensembles.mean(axis=1)).max(axis=1)
    assert summary["coverage"] == (errors <= model.threshold_).mean()
    assert summary["volume"] == pytest.approx((2 * model.threshold_) ** d)
    assert "Some of the sets" in Path("report.html").read_text()
    for name in ("sets.json", "sets.csv"):
        terminal("predict", "model.npz", "new.npz", "-o", name)
    frame = model.predict(ensembles).to_frame()
    pd.testing.assert_frame_equal(pd.read_csv("sets.csv")[frame.columns], frame)
    assert json.loads(Path("sets.json").read_text())["cases"][3]["lower"][0] == frame["y0 lower"][3]


def test_sets_as_xarray_keep_their_labels():
    days = np.arange("2024-01-01", "2024-01-31", dtype="M8[D]")
    cases = cp4gen.Cases(*two_modes(30), labels={"time": days}, coordinates=("rain", "wind"))
    sets = cp4gen.PCP().calibrate(cases).predict(cases)
    data = sets.to_xarray()
    np.testing.assert_array_equal(data.upper.sel(coordinate="wind"), sets.bounds()[1][:, 1])
    np.testing.assert_array_equal(data.time, days)
