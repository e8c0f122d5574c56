"""Run one method on one dataset: calibrate, measure the sets, and save the results."""

import argparse
import re
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cp4gen import METHODS, Predictor, __version__
from cp4gen.commands.console import (
    note,
    one_of,
    print_json,
    print_table,
    run_command,
    show_progress,
)
from cp4gen.conformal.rank import check_alpha, conformal_quantile
from cp4gen.conformal.tuning import TUNING_TOLERANCE, tuning_regions
from cp4gen.core.cases import Cases
from cp4gen.core.progress import Progress
from cp4gen.dataset import (
    DATASETS,
    EnsembleData,
    TableData,
    dataset_name,
    is_trained,
    kind_of,
    load_dataset,
)
from cp4gen.experiments.results import Record, digest, write_result
from cp4gen.files.atomic import PathLike, write_figure
from cp4gen.generative_models import generate_ensembles
from cp4gen.geometry.box import paper_volume
from cp4gen.geometry.regions import Regions
from cp4gen.geometry.volume import TOLERANCE, VolumeEstimate
from cp4gen.metrics import conditional_coverage, coverage_by_case, measure_cases, summarise
from cp4gen.mixtures.mixture import Fit, fit_mixtures
from cp4gen.reports.gallery import METHOD_COLORS, gallery
from cp4gen.selected_configs import PROTOCOLS, GeneratorSettings
from cp4gen.summarise_results import remarks, select_row, selected_summary, sweep_table

DEFAULT_MEMBERS = 30
ENSEMBLE_SIZES = (10, 20, 30, 50, 100, 200, 300)
PAPER_BETA = 1e-3
METHOD_OPTIONS = ("k", "keep", "objective", "max_components")
GENERATOR_OVERRIDES = ("n_samples", "n_epochs", "batch_size", "hidden_dim", "timesteps", "lr")


@dataclass(frozen=True)
class Settings:
    """All that decides a run's result. Each field is one of the flags."""

    dataset: str
    method: str = "Auto"
    protocol: str = "corrected"
    seed: int = 0
    alpha: float = 0.1
    n_ens: int = DEFAULT_MEMBERS
    k: int | None = None
    keep: float | None = None
    objective: str | None = None
    max_components: int | None = None
    volume_method: str | None = None
    mc_points: int | None = None
    target: tuple[str, ...] | None = None
    n_samples: int | None = None
    n_epochs: int | None = None
    batch_size: int | None = None
    hidden_dim: int | None = None
    timesteps: int | None = None
    lr: float | None = None

    def __post_init__(self) -> None:
        """Check the settings and spell them one way, so that equal runs have equal names."""
        self.predictor()
        for name, least in (("seed", 0), ("n_ens", 1), ("k", 1), ("mc_points", 4)):
            if (value := getattr(self, name)) is not None and value < least:
                raise ValueError(f"--{name} must be at least {least}, not {value}")
        if self.n_samples is not None and self.n_samples < self.n_ens:
            raise ValueError(f"--n_ens {self.n_ens} is more than --n_samples {self.n_samples}")
        spelled: dict[str, Any] = {
            "dataset": dataset_name(self.dataset),
            "volume_method": self.volume_method or ("paper" if self.is_paper else "exact"),
            "target": tuple(self.target) if self.target else None,
        }
        if not is_trained(spelled["dataset"]):
            spelled |= dict.fromkeys(GENERATOR_OVERRIDES)
        for name, value in spelled.items():
            object.__setattr__(self, name, value)

    @property
    def is_paper(self) -> bool:
        return self.protocol == "paper"

    @property
    def name(self) -> str:
        """A file stem that differs whenever a setting does."""
        dataset = re.sub(r"[^A-Za-z0-9-]+", "_", Path(self.dataset).stem)[:60]
        return f"{dataset}_{self.method}_{self.protocol}_seed{self.seed}_{digest(asdict(self))}"

    def arguments(self) -> list[str]:
        """Return the flags that ask for this run."""
        words = []
        for name, value in asdict(self).items():
            flag = "--CP_type" if name == "method" else f"--{name}"
            if value is not None:
                words += [flag, *map(str, value if name == "target" else [value])]
        return words

    def predictor(self) -> Predictor:
        options = {name: getattr(self, name) for name in METHOD_OPTIONS}
        if self.is_paper and self.method != "Auto":
            options["beta"] = PAPER_BETA
        return build_predictor(self.method, self.alpha, self.seed, **options)

    def threshold(self, scores: np.ndarray) -> float:
        if self.is_paper:
            return float(np.quantile(scores, 1 - self.alpha))
        return conformal_quantile(scores, self.alpha)


class Experiment(NamedTuple):
    record: Record
    arrays: dict[str, np.ndarray]
    fits: list[Fit]  # one for each row
    regions: Regions  # of the test cases, for the selected row


def build_predictor(method: str, alpha: float, seed: int, **options: Any) -> Predictor:
    """Make a method from flags; an option that is None keeps its default."""
    takes = {name: {field.name for field in fields(kind)} for name, kind in METHODS.items()}
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() - takes[method]:
        owner = next(each for each in METHODS if name in takes[each])
        raise ValueError(f"--{name} is a setting of --CP_type {owner}, not of {method}")
    seeded = {"seed": seed} if "seed" in takes[method] else {}
    return METHODS[method](alpha=check_alpha(alpha), **seeded, **given)


def methods_for(cases: Cases) -> list[str]:
    return [name for name in METHODS if name != "HD-PCP" or cases.confidence is not None]


def is_done(settings: Settings, output_path: PathLike) -> bool:
    return any(Path(output_path).glob(f"{settings.name}_*.json"))


def load_ensembles(
    settings: Settings,
    data_path: PathLike | None = None,
    model_path: PathLike = "models",
    device: str | None = None,
    progress: Progress | None = None,
) -> tuple[EnsembleData, str]:
    """Return `n_ens` members for each case, and a fingerprint of the data behind them."""
    data = load_dataset(settings.dataset, data_path, settings.target, members=settings.n_ens)
    if isinstance(data, TableData):
        splits = (data.train, data.calibration, data.test)
        fingerprint = digest(*(array for rows in splits for array in (rows.x, rows.y)))
        recipe = {name: getattr(settings, name) for name in GENERATOR_OVERRIDES}
        recipe["n_samples"] = settings.n_samples or max(settings.n_ens, DEFAULT_MEMBERS)
        generator = GeneratorSettings(settings.protocol, settings.seed, device=device, **recipe)
        data = generate_ensembles(data, generator, model_path, progress)
    else:
        both = (data.calibration, data.test)
        fingerprint = digest(*(array for c in both for array in (c.ensembles, c.observed)))
    return first_members(data, settings.n_ens), fingerprint


def first_members(data: EnsembleData, count: int) -> EnsembleData:
    calibration, test = (cases.first_members(count) for cases in (data.calibration, data.test))
    return replace(data, calibration=calibration, test=test)


def run_experiment(
    settings: Settings,
    data: EnsembleData,
    progress: Progress | None = None,
    model: Predictor | None = None,
) -> Experiment:
    """Measure every candidate of the method on each split, and select one as the protocol says."""
    model = model or settings.predictor()
    splits, fits = _splits_and_candidates(settings, model, data)
    select_on = "tune" if "tune" in splits else "calib"
    rows, measures = [], []
    for done, fit in enumerate(fits):
        if progress:
            progress(f"{settings.method} on {data.name}, {settings.protocol}", done, len(fits))
        row, measured, regions = _measure_fit(settings, fit, splits)
        rows.append(row)
        measures.append(measured)
        if select_row(rows, select_on) == done:
            selected, selected_regions = done, regions
    conditional = conditional_coverage(measures[selected]["covered"], data.test.spread())
    if data.true_draws is not None:
        conditional["by_case"] = coverage_by_case(selected_regions.contains(data.true_draws))
    record = {
        "cp4gen": __version__,
        "settings": asdict(settings),
        "has_confidence": data.test.confidence is not None,
        "select_on": select_on if len(fits) > 1 else None,
        "selected": selected,
        "rows": rows,
        "conditional": conditional,
        "learned": model.learned(fits[selected], splits.get("tune", data.calibration[:0])),
    }
    arrays = {name: np.stack([row[name] for row in measures]) for name in measures[0]}
    return Experiment(record, arrays, fits, selected_regions)


def _splits_and_candidates(
    settings: Settings, model: Predictor, data: EnsembleData
) -> tuple[dict[str, Cases], list[Fit]]:
    cases = data.calibration
    held_out = model.holdout(cases)
    if settings.is_paper and settings.method != "Auto":
        fits = model.candidates(cases)
        if settings.method == "CP4Gen" and settings.k is None and cases.dimension >= 3:
            fits = [fit for fit in fits if fit.k <= 5 or fit.k == cases.members]
        return {"calib": cases, "test": data.test}, fits
    tuning = {"tune": cases[held_out]} if held_out.any() else {}
    splits = {**tuning, "calib": cases[~held_out], "test": data.test}
    return splits, model.candidates(cases[held_out])


def _measure_fit(
    settings: Settings, fit: Fit, splits: dict[str, Cases]
) -> tuple[Record, dict[str, np.ndarray], Regions]:
    """Return one row of the sweep, and the test cases' measures and sets."""
    mixtures = {name: fit_mixtures(fit, splits[name]) for name in ("calib", "test")}
    scores = mixtures["calib"].score(splits["calib"].observed[:, None])[:, 0]
    threshold = settings.threshold(scores)
    row: Record = {"k": fit.k, "threshold": threshold}
    if settings.method == "HD-PCP":
        row["keep"] = getattr(fit, "keep", 1.0)
    for name, cases in splits.items():
        if name == "tune":
            regions = tuning_regions(fit, cases, settings.alpha)
        else:
            regions = Regions(mixtures[name], np.full(len(cases), threshold), {}, cases.coordinates)
        if settings.volume_method == "paper":
            boxed = paper_volume(regions, cases.ensembles, settings.mc_points)
            with np.errstate(divide="ignore"):
                volumes = VolumeEstimate(boxed, np.log(boxed), np.full(len(boxed), np.nan))
        else:
            tolerance = TOLERANCE if name == "test" else TUNING_TOLERANCE
            volumes = regions.volume_estimate(points=settings.mc_points, tolerance=tolerance)
        measures = measure_cases(regions, cases.observed, volumes)
        row[name] = summarise(measures)
    return row, {**measures, "calibration_scores": scores}, regions


def _run_and_save(settings: Settings, args: argparse.Namespace, progress: Progress) -> Record:
    folder = Path(args.output_saving_path)
    folder.mkdir(parents=True, exist_ok=True)  # Fail now, not after the training.
    data, fingerprint = load_ensembles(
        settings, args.data_path, args.model_path, args.device, progress
    )
    record, arrays, _, regions = run_experiment(settings, data, progress)
    path = folder / f"{settings.name}_{fingerprint}.json"
    title = f"{data.name}: {settings.method} sets for {100 * (1 - settings.alpha):g}% coverage"
    picture = gallery(regions, data.test, title, METHOD_COLORS[settings.method], data.x_test)
    write_figure(path.with_suffix(".png"), picture)
    write_result(path, {**record, "data_fingerprint": fingerprint}, arrays)
    return {**record, "path": path}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_dataset_arguments(parser)
    add_method_arguments(parser)
    add("--volume_method", **one_of(["exact", "paper"]), help="default: as the protocol says")
    add("--mc_points", type=int, help="points per case, for either volume estimator")
    add("--json", action="store_true", help="print the selected row as one JSON object")
    add_shared_arguments(parser)


def _or_auto(kind: type) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        return None if text.lower() == "auto" else kind(text)

    return number


def add_method_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--CP_type",
        "--method",
        dest="method",
        default="Auto",
        help="default: Auto",
        **one_of(METHODS),
    )
    add("--k", type=_or_auto(int), help="CP4Gen: this many clusters (default: auto, a sweep)")
    add("--keep", type=_or_auto(float), help="HD-PCP: the share of members kept (default: auto)")
    add("--objective", **one_of(["log_volume", "mean_volume"]), help="Auto: what it minimises")
    add("--max_components", type=int, help="Auto: the most ellipsoids in a set")


def add_alpha_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--alpha", type=float, default=0.1, help="the share of misses (default 0.1)"
    )


def add_dataset_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--dataset", required=True, help=f"a table of your own, or one of {', '.join(DATASETS)}")
    add("--target", nargs="+", help="the columns to predict, in a table of your own")
    add("--n_ens", type=int, help=f"members used (default {DEFAULT_MEMBERS})")
    add("--seed", type=int, default=0, help="of the generator, the tuning share and K-means")


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that the ablations and the launcher share with a single run."""
    add = parser.add_argument
    add_alpha_argument(parser)
    add("--protocol", **one_of(PROTOCOLS), help="paper: as published (default: corrected)")
    add("--data_path", help="the datasets' folder (default: $CP4GEN_DATA, then data/)")
    add("--model_path", default="models", help="the cache of generators (default models)")
    add("--output_saving_path", default="output", help="the results' folder (default output)")
    add = parser.add_argument_group("generator").add_argument
    add("--n_samples", type=int, help="members generated and cached (default: those used)")
    add("--n_epochs", type=int, help="passes over the training rows")
    add("--batch_size", type=int, help="rows in a training step")
    add("--hidden_dim", type=int, help="width of the network")
    add("--timesteps", type=int, help="steps of the sampler")
    add("--lr", type=float, help="learning rate")
    add("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def settings_from(args: argparse.Namespace, **changes: Any) -> Settings:
    given = {field.name: getattr(args, field.name, None) for field in fields(Settings)} | changes
    if given["n_ens"] is None and given["n_samples"]:
        given["n_ens"] = min(given["n_samples"], DEFAULT_MEMBERS)
    return Settings(**{name: value for name, value in given.items() if value is not None})


def run(args: argparse.Namespace) -> None:
    runs = [settings := settings_from(args)]
    unused = [f"--{name}" for name in GENERATOR_OVERRIDES if getattr(args, name) is not None]
    if unused and not is_trained(settings.dataset):
        note(f"warning: {settings.dataset} has no generator to use {', '.join(unused)}")
    if kind_of(settings.dataset) == "climate" and args.protocol is None and not args.json:
        # Auto is not in the paper, so the paper's own method stands beside it.
        method = "CP4Gen" if settings.method == "Auto" else settings.method
        changes = {"method": method, "objective": None, "max_components": None}
        runs.append(settings_from(args, protocol="paper", **changes))
    with show_progress() as progress:
        record, *beside = [_run_and_save(each, args, progress) for each in runs]
    if args.json:
        print_json(selected_summary(record))
    else:
        cases = record["rows"][0]["test"]["cases"]
        title = f"{settings.dataset}, alpha = {settings.alpha:g}, {settings.n_ens} members"
        print_table(sweep_table(record, beside), f"{title}, {cases:,} test cases")
        print("", *remarks(record, beside), sep="\n")
    note(f"saved {record['path']}, with its arrays (.npz) and a picture of some sets (.png)")


if __name__ == "__main__":
    sys.exit(run_command(add_arguments, run, description=__doc__))
