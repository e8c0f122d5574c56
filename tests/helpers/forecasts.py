"""Small labelled forecasts whose right observations are known."""

import itertools

import numpy as np
import pandas as pd
import xarray as xr

DAYS = pd.date_range("2024-03-01", periods=60)
WEEKS = pd.date_range("2024-01-06", periods=6, freq="7D")


def temperature(units="degC", name="t2m", cases=60, seed=0):
    """Ten members around a truth, both in degrees Celsius whatever `units` says."""
    random = np.random.default_rng(seed)
    times = {"time": pd.date_range(DAYS[0], periods=cases)}
    draws = 10 + 3 * random.normal(size=(cases, 1)) + random.normal(size=(cases, 11))
    forecast = xr.DataArray(draws[:, 1:], times, ("time", "member"), name, {"units": units})
    return forecast, xr.DataArray(draws[:, 0], times, "time", name, {"units": units})


def in_units(array, units, scale=1.0, offset=0.0):
    return (array * scale + offset).assign_attrs(units=units)


def hub_truth(date, location):
    return 100 * date.day_of_year + int(location)


def hub_rows(date, model="m", kinds=("sample", "quantile")):
    """One round's model output, whose members lie just above `hub_truth`."""
    rows = []
    for location, horizon in itertools.product(["05", "06"], [0, 1]):
        end = date + pd.Timedelta(weeks=horizon)
        task, truth = (date, "wk inc", horizon, end, location), hub_truth(end, location)
        if "sample" in kinds:
            rows += [(*task, "sample", f"{model}{location}_{j}", truth + j) for j in range(3)]
        if "quantile" in kinds:
            rows += [(*task, "quantile", q, truth + q) for q in (0.5, 0.025, 0.975)]
    columns = ["reference_date", "target", "horizon", "target_end_date", "location"]
    return pd.DataFrame(rows, columns=[*columns, "output_type", "output_type_id", "value"])


def hub_series():
    dates = pd.date_range(WEEKS[0], periods=12, freq="7D")
    rows = [(d, "wk inc", x, hub_truth(d, x)) for d in dates for x in ("05", "06")]
    return pd.DataFrame(rows, columns=["target_end_date", "target", "location", "observation"])


def write_csv(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, index=False)
    return path
