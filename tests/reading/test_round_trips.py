"""Known arrays, written in a random layout, come back as the same cases or are refused."""

from datetime import timedelta

import numpy as np
import pandas as pd
import xarray as xr

from cp4gen.reading.ensemble_files import read_ensembles

STARTS, MEMBERS, LEADS, LONGITUDES = 5, 3, np.array([1, 2, 4]), np.array([10.1, 200 + 1 / 3])
UNITS = {"degC": (1, 0), "K": (1, 273.15), "degF": (1.8, 32)}


class Draw:
    """One random way to write the same forecasts and observations."""

    def __init__(self, seed, folder):
        self.random, self.folder = np.random.default_rng(seed), folder
        self.calendar = self.pick("standard", "standard", "standard", "noleap", "360_day")
        first = self.pick("2024-02-24", "2024-03-27", "2023-12-26")
        options = {"calendar": self.calendar, "use_cftime": self.calendar != "standard"}
        self.days = xr.date_range(first, periods=2 * STARTS + 5, **options)
        self.truth = self.random.normal(10, 3, size=(len(self.days), 2))
        self.members = self.random.normal(10, 3, size=(STARTS, 2, MEMBERS, len(LEADS)))

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def forecasts(self):
        start, member = self.pick("init", "Reference Date", "time"), self.pick("member", "number")
        lead, steps = self.pick(
            ("lead_days", LEADS), ("lead_hours", 24 * LEADS), ("horizon", LEADS),
            ("step", pd.to_timedelta(LEADS, unit="D")),
        )  # fmt: skip
        starts = self.days[: 2 * STARTS : 2]
        labels = {start: starts, "longitude": LONGITUDES, member: range(MEMBERS), lead: steps}
        array = xr.DataArray(self.members, labels, list(labels), name="t")
        if self.pick(True, False):
            valid = [[day + timedelta(days=int(n)) for n in LEADS] for day in starts]
            valid = np.array(valid, "M8[ns]" if self.calendar == "standard" else object)
            array = array.assign_coords(valid_time=((start, lead), valid))
        parts = [
            array.isel({start: rows}) for rows in self.pick([slice(9)], [slice(2), slice(2, 9)])
        ]
        form, zone = self.form(), self.zone()
        return [self.write(part, f"f{i}", form, zone, member) for i, part in enumerate(parts)]

    def observations(self):
        lon = self.pick(LONGITUDES, LONGITUDES - 360 * (LONGITUDES > 180))
        labels = {self.pick("time", "date"): self.days, "lon": lon.astype(self.pick("f4", "f8"))}
        array = xr.DataArray(self.truth, labels, list(labels), name=self.pick("t", "t_obs", "obs"))
        return self.write(array, "seen", self.form(), self.zone(), None)

    def form(self):
        tables = ("frame", "csv", "parquet", "wide") * (self.calendar == "standard")
        return self.pick("xarray", "nc", *tables)

    def zone(self):
        return self.pick(None, None, "Europe/London", "Asia/Kolkata", "America/Chicago")

    def write(self, array, name, form, zone, member):
        units = self.pick(*UNITS)
        array = (array * UNITS[units][0] + UNITS[units][1]).assign_attrs(units=units)
        array = array.isel({dim: self.random.permutation(n) for dim, n in array.sizes.items()})
        array = array.transpose(*self.random.permutation(array.dims))
        if form == "nc":
            array.to_netcdf(self.folder / f"{name}.nc")
            return self.folder / f"{name}.nc"
        if form == "xarray":
            return array
        table = array.to_dataframe().reset_index().assign(units=units)
        if form == "wide" and member:
            rest = list(table.columns.drop([member, "t"]))
            table = (
                table.pivot(index=rest, columns=member, values="t").add_prefix("t_m").reset_index()
            )
        for column in table.select_dtypes("datetime"):
            table[column] = table[column].dt.tz_localize(zone)
        table = table.iloc[
            self.random.permutation(len(table)), self.random.permutation(table.shape[1])
        ]
        if form == "frame":
            return table
        path = self.folder / f"{name}.{'parquet' if form == 'parquet' else 'csv'}"
        (table.to_parquet if form == "parquet" else table.to_csv)(path, index=False)
        return path


def test_every_layout_gives_the_same_cases_or_a_refusal(tmp_path):
    refusals, seeds = [], range(60)
    for seed in seeds:
        draw = Draw(seed, tmp_path)
        try:
            cases = read_ensembles(draw.forecasts(), draw.observations())
        except ValueError as error:
            refusals.append(str(error))
            continue
        scale, offset = UNITS[cases.schema.units["t"]]
        truth = draw.truth[np.add.outer(2 * np.arange(STARTS), LEADS)].transpose(0, 2, 1)
        for found, expected in [(cases.ensembles, draw.members), (cases.observations, truth)]:
            expected = scale * expected.reshape(2 * STARTS, *expected.shape[2:]) + offset
            np.testing.assert_allclose(found, expected, rtol=1e-9, err_msg=f"seed {seed}")
    assert [cause for cause in refusals if "the lead has no unit" not in cause] == []
    assert 0 < len(refusals) < len(seeds) / 4
