"""Run one method on one dataset: calibrate, measure the sets, and save the results."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cp4gen import Density, LevelSets, Predictor, Regions, Sets, __version__
from cp4gen.commands.console import note, print_json, print_table, run_command, show_progress
from cp4gen.commands.methods import build_predictor
from cp4gen.commands.reading import reading_keywords
from cp4gen.commands.runs import add_run_arguments, settings_from
from cp4gen.conformal.choice import TUNING_TOLERANCE
from cp4gen.conformal.predictor import Tuning
from cp4gen.conformal.timeline import clock
from cp4gen.core.cases import Cases
from cp4gen.core.progress import Progress
from cp4gen.core.sets import VolumeEstimate
from cp4gen.dataset import (
    EnsembleData,
    TableData,
    fingerprint_of,
    is_trained,
    kind_of,
    load_dataset,
)
from cp4gen.experiments.own_code import own_generator, source_digest
from cp4gen.experiments.results import Result, Row, write_result
from cp4gen.experiments.settings import (
    DEFAULT_MEMBERS,
    GENERATOR_OVERRIDES,
    METHOD_OPTIONS,
    PUBLISHED_METHODS,
    Settings,
)
from cp4gen.experiments.slabs import worst_slab
from cp4gen.files.atomic import PathLike, write_figure
from cp4gen.generative_models import (
    density_data,
    generate_ensembles,
    own_ensembles,
    trained_generator,
)
from cp4gen.geometry.box import paper_volume
from cp4gen.geometry.volume import TOLERANCE
from cp4gen.metrics import CaseMeasures, CoverageOfParts, coverage_by_case, measure_cases, summarise
from cp4gen.reports.gallery import gallery
from cp4gen.selected_configs import GeneratorSettings
from cp4gen.summarise_results import remarks, select_row, selected_summary, sweep_table

PAPER_BETA = 1e-3
# Level sets are slow to measure, and those of the calibration cases decide nothing.
_MOST_CALIBRATION_LEVEL_SETS = 200


class Experiment(NamedTuple):
    result: Result
    arrays: dict[str, np.ndarray]
    fits: list[Any]  # one for each row
    sets: Sets  # of the test cases, for the selected row


def predictor_for(settings: Settings) -> Predictor:
    options = {name: getattr(settings, name) for name in METHOD_OPTIONS}
    options["beta"] = PAPER_BETA if settings.is_as_published else None
    return build_predictor(settings.method, settings.alpha, settings.seed, **options)


def generator_for(settings: Settings, device: str | None = None) -> Any:
    """Return the user's generator, or else the settings of ours."""
    recipe = {name: getattr(settings, name) for name in GENERATOR_OVERRIDES}
    if settings.generator:
        recipe |= {"n_samples": None, "device": device}
        return own_generator(settings.generator, settings.seed, **recipe)
    recipe["n_samples"] = settings.n_samples or max(settings.n_ens or 0, DEFAULT_MEMBERS)
    return GeneratorSettings(settings.protocol, settings.seed, device=device, **recipe)


def load_data(settings: Settings, data_path: PathLike | None) -> EnsembleData | TableData:
    reading = reading_keywords(argparse.Namespace(**settings.reading or {}))
    members = settings.n_ens or DEFAULT_MEMBERS
    return load_dataset(
        settings.dataset,
        data_path,
        settings.target,
        members=members,
        split_by=settings.split_by,
        **reading,
    )


def load_ensembles(
    settings: Settings,
    data_path: PathLike | None = None,
    model_path: PathLike = "models",
    device: str | None = None,
    progress: Progress | None = None,
) -> tuple[EnsembleData, str]:
    """Return `n_ens` members for each case, and a fingerprint of the data behind them."""
    data = load_data(settings, data_path)
    fingerprint = fingerprint_of(data)
    if isinstance(data, TableData):
        generator = generator_for(settings, device)
        if isinstance(model := predictor_for(settings), Density):
            if isinstance(generator, GeneratorSettings):
                generator = trained_generator(data, generator, model_path, progress)
            else:
                generator.fit(data.train.x.copy(), data.train.y.copy())
            data = density_data(data, model.set_params(generator=generator, members=settings.n_ens))
        elif isinstance(generator, GeneratorSettings):
            data = generate_ensembles(data, generator, model_path, progress)
        else:
            data = own_ensembles(data, generator, settings.n_ens or DEFAULT_MEMBERS)
    return first_members(data, settings.n_ens or data.test.members), fingerprint


def first_members(data: EnsembleData, count: int) -> EnsembleData:
    calibration, test = (cases.first_members(count) for cases in (data.calibration, data.test))
    return replace(data, calibration=calibration, test=test)


def run_experiment(
    settings: Settings,
    data: EnsembleData,
    progress: Progress | None = None,
    model: Predictor | None = None,
) -> Experiment:
    """Calibrate as `calibrate` does, and measure every candidate beside the one that it chose."""
    model, cases = model or predictor_for(settings), data.calibration
    if settings.is_paper and cases.groups is not None:
        raise ValueError("the paper's protocol has one threshold, so it cannot use `groups`")
    as_published = settings.is_as_published
    tuning = (
        _published_sweep(settings, model, cases) if as_published else model.calibrate(cases).tuning_
    )
    rows, arrays = [], []
    for position, fit in enumerate(tuning.fits):
        if progress:
            label = f"{settings.method} on {data.name}, {settings.protocol}"
            progress(label, position, len(tuning.fits))
        is_chosen = position == tuning.chosen and not as_published
        candidate = model if is_chosen else model.with_fit(fit, cases, tuning.held_out)
        row, each, sets = _measure(settings, candidate, data, tuning)
        rows.append(row)
        arrays.append({**each._asdict(), "calibration_scores": candidate.scores_})
        if is_chosen or (as_published and select_row(settings, rows, "calib") == position):
            selected, selected_sets = position, sets
    conditional = CoverageOfParts(arrays[selected]["covered"], data.test).conditional()
    if data.true_draws is not None:
        by_case = coverage_by_case(selected_sets.contains(data.true_draws))
        conditional = replace(conditional, by_case=by_case)
    if data.x_test is not None:
        slab = worst_slab(data.x_test, arrays[selected]["covered"])
        conditional = replace(conditional, worst_slab=slab)
    result = Result(
        cp4gen=__version__,
        settings=settings,
        has_confidence=data.test.confidence is not None,
        select_on=None if len(rows) == 1 else "calib" if as_published else "tune",
        selected=selected,
        rows=rows,
        conditional=conditional,
        learned={} if as_published else model.calibration_.learned,
    )
    names = [name for name, values in arrays[0].items() if values is not None and name != "widths"]
    stacked = {name: np.stack([row[name] for row in arrays]) for name in names}
    return Experiment(result, stacked, tuning.fits, selected_sets)


def paper_sets(model: Predictor, cases: Cases) -> Any:
    """Return sets at the paper's threshold."""
    threshold = _paper_threshold(model)
    return model.family(model.calibration_.fit, cases).sets(np.full(len(cases), threshold))


def _paper_threshold(model: Predictor) -> float:
    """An interpolated quantile, and not the rank rule."""
    return float(np.quantile(model.scores_, 1 - model.alpha))


def _published_sweep(settings: Settings, model: Predictor, cases: Cases) -> Tuning:
    """The paper holds nothing out, and from three dimensions up tries few K."""
    fits = list(model.candidates(cases))
    if settings.method == "CP4Gen" and settings.k is None and cases.dimension >= 3:
        fits = [fit for fit in fits if fit.k <= 5 or fit.k == cases.members]
    return Tuning(np.zeros(len(cases), dtype=bool), fits, chosen=0)


def _measure(
    settings: Settings, model: Predictor, data: EnsembleData, tuning: Tuning
) -> tuple[Row, CaseMeasures, Sets]:
    """Return one row of the sweep, and the test cases' measures and sets."""
    fit, held_out, splits = model.calibration_.fit, tuning.held_out, {}
    if held_out.any():
        cases = model.tuning_cases(data.calibration, held_out)
        sets = model.tuning_sets(fit, cases)
        # Where these volumes made a choice, they are the ones that `calibrate` saw.
        seen = replace(settings, volume_method="exact", mc_points=None)
        volumes = _volumes(
            seen if len(tuning.fits) > 1 else settings, sets, cases, TUNING_TOLERANCE
        )
        splits["tune"] = summarise(measure_cases(sets, cases.observed, volumes))
    most = _MOST_CALIBRATION_LEVEL_SETS if isinstance(model, Density) else None
    for name, cases in (("calib", data.calibration[~held_out][:most]), ("test", data.test)):
        sets = paper_sets(model, cases) if settings.is_paper else model.predict(cases)
        tolerance = TOLERANCE if name == "test" else TUNING_TOLERANCE
        each = measure_cases(sets, cases.observed, _volumes(settings, sets, cases, tolerance))
        splits[name] = summarise(each, clock(cases))
    threshold = _paper_threshold(model) if settings.is_paper else model.threshold_
    keep = getattr(fit, "keep", 1.0) if settings.method == "HD-PCP" else None
    return Row(k=fit.k, threshold=threshold, keep=keep, **splits), each, sets


def _volumes(settings: Settings, sets: Sets, cases: Cases, tolerance: float) -> VolumeEstimate:
    if isinstance(sets, LevelSets):  # The mean over the cases is precise enough.
        tolerance = TUNING_TOLERANCE
    if settings.volume_method != "paper":
        return sets.volume_estimate(points=settings.mc_points, tolerance=tolerance)
    if not isinstance(sets, Regions):
        raise ValueError('the paper measures only ellipsoids; give `volume_method="exact"`')
    boxed = paper_volume(sets, cases.ensembles, settings.mc_points)
    with np.errstate(divide="ignore"):
        return VolumeEstimate(boxed, np.log(boxed), np.full(len(boxed), np.nan))


def _run_and_save(settings: Settings, args: argparse.Namespace, progress: Progress) -> Result:
    model, folder = predictor_for(settings), Path(args.output_saving_path)
    source = source_digest(settings.method, settings.generator)
    folder.mkdir(parents=True, exist_ok=True)  # Fail now, not after the training.
    data, fingerprint = load_ensembles(
        settings, args.data_path, args.model_path, args.device, progress
    )
    result, arrays, _, sets = run_experiment(settings, data, progress, model)
    result = replace(result, data_fingerprint=fingerprint, source_digest=source)
    path = write_result(folder, result, arrays)
    title = f"{data.name}: {settings.method} sets for {100 * (1 - settings.alpha):g}% coverage"
    try:
        picture = gallery(sets, data.test, title, settings.method, data.x_test)
        write_figure(path.with_suffix(".png"), picture)
    except Exception as error:  # Whatever stops the picture must not hide the figures.
        note(f"warning: the result is saved, but its picture could not be drawn: {error}")
    return replace(result, path=path)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the selected row as JSON")


def run(args: argparse.Namespace) -> None:
    runs = [settings := settings_from(args)]
    unused = [f"--{name}" for name in GENERATOR_OVERRIDES if getattr(args, name) is not None]
    if unused and not is_trained(settings.dataset, settings.target):
        note(f"warning: {settings.dataset} has no generator to use {', '.join(unused)}")
    if kind_of(settings.dataset) == "climate" and args.protocol is None and not args.json:
        # Beside a method that is not in the paper stands the paper's own.
        changes = {**dict.fromkeys(METHOD_OPTIONS), "method": "CP4Gen"}
        is_published = settings.method in PUBLISHED_METHODS
        runs.append(settings_from(args, protocol="paper", **({} if is_published else changes)))
    with show_progress() as progress:
        result, *beside = [_run_and_save(each, args, progress) for each in runs]
    if args.json:
        print_json(selected_summary(result))
    else:
        title = f"{settings.dataset}, alpha = {settings.alpha:g}, {settings.n_ens or 'all'} members"
        print_table(
            sweep_table(result, beside), f"{title}, {result.rows[0].test.cases:,} test cases"
        )
        print("", *remarks(result, beside), sep="\n")
    note(f"saved {result.path}, with its arrays (.npz) and a picture of some sets (.png)")


if __name__ == "__main__":
    sys.exit(run_command(add_arguments, run, description=__doc__))
