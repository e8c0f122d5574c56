"""The sets behind the paper's climate table and figure, and how figures are saved."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, cast

from cp4gen.commands.console import note
from cp4gen.dataset import EnsembleData, load_dataset
from cp4gen.experiments.settings import Settings
from cp4gen.files.atomic import PathLike, write_figure
from cp4gen.geometry.regions import Regions
from cp4gen.main import Paper, predictor_for

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TITLES = {
    "precip_2": "Precip-2",
    "precip_2n": "Precip-2-N",
    "precip_3": "Precip-3",
    "precip_4": "Precip-4",
}


def load_climate(name: str, data_path: PathLike | None) -> EnsembleData:
    return cast(EnsembleData, load_dataset(name, data_path))


def paper_regions(data: EnsembleData, method: str) -> Regions:
    """Return the test sets of PCP, or of CP4Gen with K = 1, under the paper's protocol."""
    settings = Settings(data.name, method, "paper", k=1 if method == "CP4Gen" else None)
    return Paper(settings).sets(predictor_for(settings).calibrate(data.calibration), data.test)


def add_figure_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data_path", help="the datasets' folder (default: $CP4GEN_DATA, data/)")
    parser.add_argument("--formats", nargs="+", choices=("pdf", "png", "svg"), default=["pdf"])
    parser.add_argument("--output_saving_path", type=Path, default=Path("output/figures"))


def save_figure(figure: "Figure", stem: str, args: argparse.Namespace) -> None:
    for suffix in args.formats:
        path = args.output_saving_path / f"{stem}.{suffix}"
        write_figure(path, figure, dpi=170)
        note(f"saved {path}")
