"""Small simulated fields whose true distribution is known."""

import numpy as np
import pandas as pd
import xarray as xr

DIMS = ("time", "number", "step", "latitude", "longitude")


def weather(starts=160, members=12, leads=2, shape=(7, 10), seed=0):
    """Return forecasts, the analysis on valid times, and the true (mean, sd) of each value.

    Errors are correlated over the whole map. The bias and the spread's fault vary in space, and
    errors are larger in the tropics than the members say.
    """
    rng = np.random.default_rng(seed)
    days = pd.date_range("2020-01-01", periods=starts + leads)
    grid = {
        "latitude": np.linspace(80.1, -80.1, shape[0]),
        "longitude": np.arange(shape[1]) * 360 / shape[1] + 0.3,
    }
    lat, lon = np.meshgrid(*map(np.radians, grid.values()), indexing="ij")
    truth = 280 + 20 * np.cos(lat) + 10 * rng.normal(size=(len(days), *shape))
    valid = np.arange(starts)[:, None] + np.arange(1, leads + 1)
    spread = (1 + np.arange(leads))[:, None, None] * np.exp(
        0.2 * rng.normal(size=(starts, 1, 1, 1))
    )
    sd = spread * (0.5 + np.cos(lat))
    errors = 0.5 * rng.normal(size=(starts, leads, 1, 1)) + 0.75**0.5 * rng.normal(size=sd.shape)
    mean = truth[valid] + sd * errors
    noise = rng.normal(size=(starts, members, leads, *shape))
    values = (mean + 2 * np.sin(2 * lon) + 1)[:, None] + 0.5 * spread[:, None] * noise
    labels = {"time": days[:starts], "step": pd.to_timedelta(np.arange(1, leads + 1), "D"), **grid}
    about = {"units": "K", "long_name": "air temperature"}
    forecast = xr.DataArray(
        values.astype("f4"), labels | {"number": range(members)}, DIMS, "t2m", about
    )
    analysis = xr.DataArray(truth.astype("f4"), {"time": days, **grid}, name="t2m", attrs=about)
    law = xr.Dataset({n: (list(labels), x) for n, x in (("mean", mean), ("sd", sd))}, labels)
    return forecast, analysis, law


def stations(starts=120, count=6, gaps=False, seed=0):
    """Return forecasts (time, member, station), each station with its own bias, and the truth."""
    rng = np.random.default_rng(seed)
    labels = {"time": pd.date_range("2020-01-01", periods=starts)}
    labels["station"] = [f"s{number:03}" for number in range(count)]
    signal = 5 * rng.normal(size=(starts, count))
    members = signal[:, None] + np.linspace(-2, 2, count) + rng.normal(size=(starts, 8, count))
    truth = signal + rng.normal(size=signal.shape)
    if gaps:
        members[3::10, :, 2], truth[5::11, 1], truth[40] = np.nan, np.nan, np.nan
    forecast = xr.DataArray(members, labels, ("time", "member", "station"), "t2m")
    return forecast, xr.DataArray(truth, labels, name="t2m")


def verifying(analysis, forecast):
    """The analysis at each forecast's valid time, by xarray's own indexing."""
    valid = (forecast.time + forecast.step).rename("valid")
    picked = analysis.rename(time="valid").sel(valid=valid).drop_vars("valid")
    return picked


def inside(bands, truth):
    return (bands.lower <= truth) & (truth <= bands.upper)


def by_area(values, dims=None):
    return values.weighted(np.cos(np.radians(values.latitude))).mean(dims)


def interval_score(lower, upper, truth):
    return upper - lower + 20 * ((lower - truth).clip(0) + (truth - upper).clip(0))
