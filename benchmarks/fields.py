"""Band on a simulated store in WeatherBench 2's layout, beside xarray's quantile of its members.

    python benchmarks/fields.py [--gigabytes 4] [--folder /scratch]

Each step is a process of its own, so times include its start, and peaks are its own. The store is
written to a temporary folder and deleted. A grid a tenth the size shows how time grows with size.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import NormalDist

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter

ROOT = Path(__file__).resolve().parents[1]
STARTS, LATER, MEMBERS, LEADS, NAME = 100, 40, 50, 7, "2m_temperature"
DIMS = ("time", "number", "prediction_timedelta", "longitude", "latitude")
Z = NormalDist().inv_cdf(0.95)
QUANTILE = f"""
import sys, xarray
forecast = xarray.open_zarr(sys.argv[1])["{NAME}"]
forecast.quantile([0.05, 0.5, 0.95], "number", skipna=False).compute()
"""


class World:
    """Errors are correlated in space and along the leads; their bias and size vary in space."""

    def __init__(self, gigabytes: float) -> None:
        rows = round((gigabytes * 1e9 / (4 * STARTS * MEMBERS * LEADS) / 2) ** 0.5)
        self.grid = {
            "longitude": np.arange(2 * rows) * 180 / rows,
            "latitude": np.linspace(-90, 90, rows),
        }
        lon, lat = np.meshgrid(*map(np.radians, self.grid.values()), indexing="ij")
        self.climate, self.shape = 255 + 45 * np.cos(lat), lat.shape
        self.bias = 0.5 + np.sin(3 * lon) * np.cos(2 * lat) + 0.5 * self.smooth(0, 0)
        self.fault = 1.5 * np.exp(0.3 * np.cos(2 * lon) + 0.1 * self.smooth(0, 1))

    def smooth(self, *seed: int) -> np.ndarray:
        """Standard normal values that are correlated over about 15 degrees."""
        width, point = self.shape[1] / 24, np.zeros(self.shape)
        point[0, 0] = 1
        noise = np.random.default_rng(seed).normal(size=self.shape)
        noise, kernel = (gaussian_filter(x, width, mode="wrap") for x in (noise, point))
        return noise / np.linalg.norm(kernel)

    def truth(self, day: int) -> np.ndarray:
        return self.climate + 15 * self.smooth(1, day)

    def law(self, start: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of the truth, given all that the forecast knows."""
        leads = np.arange(1, LEADS + 1)
        sd = 0.25 * np.sqrt(leads)[:, None, None] * np.exp(0.3 * self.smooth(2, start)) * self.fault
        errors = np.cumsum([self.smooth(3, start, lead) for lead in leads.tolist()], axis=0)
        truth = np.array([self.truth(start + lead) for lead in leads.tolist()])
        return truth + sd * errors / np.sqrt(leads)[:, None, None], sd

    def members(self, start: np.ndarray) -> np.ndarray:
        mean, sd = self.law(int(start[0]))
        noise = np.random.default_rng([4, start[0]]).standard_normal((MEMBERS, *sd.shape), "f4")
        return (noise * (sd / self.fault).astype("f4") + (mean + self.bias).astype("f4"))[None]

    def write(self, path: Path, starts: range) -> None:
        shape = (1, MEMBERS, LEADS, *self.shape)
        values = da.from_array(np.array(starts), 1).map_blocks(
            self.members, new_axis=(1, 2, 3, 4), chunks=shape, meta=np.empty((0,) * 5, "f4")
        )
        leads = pd.to_timedelta(np.arange(1, LEADS + 1), "D")
        labels = {"time": dates(starts), "number": range(MEMBERS), DIMS[2]: leads, **self.grid}
        xr.Dataset({NAME: (DIMS, values, {"units": "K"})}, labels).to_zarr(path, zarr_format=2)

    def write_analysis(self, path: Path) -> None:
        days = range(STARTS + LATER + LEADS + 1)
        values = np.array([self.truth(day) for day in days], "f4")
        array = (("time", *self.grid), values, {"units": "K"})
        analysis = xr.Dataset({NAME: array}, {"time": dates(days), **self.grid})
        analysis.chunk(time=10).to_zarr(path, zarr_format=2)


def dates(days: range) -> pd.DatetimeIndex:
    return pd.Timestamp("2020-01-01") + pd.to_timedelta(np.array(days), "D")


def apart(work: Callable[..., None], *arguments: object) -> None:
    """Run in another process: a child's peak memory is never less than its parent's."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(work, *arguments).result()


def measured(*words: object) -> tuple[float, float, float]:
    """Run Python with these words, and return its seconds, its CPU seconds and its peak GB."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{words} failed")
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024e-9


def timings(folder: Path, store: str) -> dict[str, tuple[float, float, float]]:
    cli, past, model = ROOT / "cli.py", folder / store, folder / "model.npz"
    method = ("--observations", folder / "analysis.zarr", "--method", "Band", "--cover")
    return {
        "xarray quantile": measured("-c", QUANTILE, past),
        "calibrate, 0.95": measured(
            cli, "calibrate", past, *method, 0.95, "-o", folder / "share.npz"
        ),
        "calibrate, each": measured(cli, "calibrate", past, *method, "each", "-o", model),
        "predict to Zarr": measured(cli, "predict", model, past, "-o", folder / "bands.zarr"),
        "predict to NetCDF": measured(cli, "predict", model, past, "-o", folder / "bands.nc"),
    }


def print_skill(world: World, folder: Path, later: range) -> None:
    """Coverage and the interval score, by area, from the written bands and with no cp4gen."""
    weights = np.broadcast_to(np.cos(np.radians(world.grid["latitude"])), (LEADS, *world.shape))
    rows = []
    with xr.open_zarr(folder / "model.zarr") as each, xr.open_zarr(folder / "share.zarr") as share:
        for number, start in enumerate(later):
            truth = np.array([world.truth(start + lead + 1) for lead in range(LEADS)], "f4")
            mean, sd = world.law(start)
            ends = [
                [x[name][number].to_numpy() for name in ("lower", "upper")] for x in (each, share)
            ]
            inside = [(lower <= truth) & (truth <= upper) for lower, upper in ends]
            scores = [
                upper - lower + 20 * ((lower - truth).clip(0) + (truth - upper).clip(0))
                for lower, upper in (ends[0], [mean + sd * z for z in (-Z, Z)])
            ]
            rows.append([np.average(x, weights=weights) for x in (*inside, *scores)])
    covered, shares, ours, best = np.transpose(rows)
    print(f"\nOn {len(later)} later starts, with alpha = 0.1:")
    print(
        f"each: coverage {covered.mean():.3f}, interval score {ours.sum() / best.sum():.3f} of true"
    )
    print(f"0.95: {(shares >= 0.95).sum()} fields covered, {shares.mean():.3f} of the area")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4.0)
    parser.add_argument("--folder", help="where the stores are written, and then deleted")
    args = parser.parse_args()
    later = range(STARTS, STARTS + LATER)
    with tempfile.TemporaryDirectory(dir=args.folder) as name:
        found = {}
        for share in (0.1, 1):
            world, folder = World(share * args.gigabytes), Path(name) / str(share)
            apart(world.write, folder / "past.zarr", range(STARTS))
            world.write_analysis(folder / "analysis.zarr")
            found[share] = timings(folder, "past.zarr")
        print(f"{STARTS} starts x {MEMBERS} members x {LEADS} leads x {world.shape} points\n")
        print("| step | CPU s | times xarray | by the clock | times a tenth | peak GB |")
        print("|---" * 6 + "|")
        wall, cpu, _ = found[1]["xarray quantile"]
        for step, own in found[1].items():
            cells = (own[1], own[1] / cpu, own[0] / wall, own[1] / found[0.1][step][1], own[2])
            print(f"| {step} | " + " | ".join(f"{cell:.2f}" for cell in cells) + " |", flush=True)
        apart(world.write, folder / "later.zarr", later)
        for model in ("model", "share"):
            files = (folder / f"{model}.npz", folder / "later.zarr")
            measured(ROOT / "cli.py", "predict", *files, "-o", folder / f"{model}.zarr")
        print_skill(world, folder, later)
        truth = ("--observations", folder / "analysis.zarr")
        _, seconds, peak = measured(ROOT / "cli.py", "evaluate", *files, *truth)
        print(f"evaluate on those: {seconds:.0f} s of CPU, {peak:.2f} GB")


if __name__ == "__main__":
    main()
