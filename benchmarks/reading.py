"""How long many small CSV files take to read, against one file with the same rows.

python benchmarks/reading.py [--files 1000]
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import cp4gen

MEMBERS, LEADS = 50, 20


def forecasts(files: int) -> pd.DataFrame:
    """A long table with a thousand rows for each start."""
    starts = pd.date_range("2020-01-01", periods=files)
    labels: list = [starts, range(MEMBERS), range(1, LEADS + 1)]
    index = pd.MultiIndex.from_product(labels, names=["start", "member", "lead_days"])
    values = np.random.default_rng(0).gamma(2.0, size=len(index)).round(4)
    return pd.Series(values, index, name="rain").reset_index()


def seconds(source: Path) -> tuple[float, cp4gen.Cases]:
    """The least CPU time of three readings."""
    times = []
    for _ in range(3):
        start = time.process_time()
        cases = cp4gen.read_ensembles(source, need_observations=False)
        times.append(time.process_time() - start)
    return min(times), cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1000)
    table = forecasts(parser.parse_args().files)
    with tempfile.TemporaryDirectory() as name:
        whole, folder = Path(name) / "all.csv", Path(name) / "parts"
        folder.mkdir()
        table.to_csv(whole, index=False)
        for number, (_, rows) in enumerate(table.groupby("start")):
            rows.to_csv(folder / f"{number}.csv", index=False)
        (one, expected), (many, cases) = seconds(whole), seconds(folder)
    np.testing.assert_array_equal(cases.ensembles, expected.ensembles)
    print(f"{len(table):,} rows: one file {one:.2f} s, {len(cases):,} files {many:.2f} s")
    print(f"ratio {many / one:.2f}")


if __name__ == "__main__":
    main()
