import pickle
import random
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.base import clone

from cp4gen.files.archive import read_archive, write_archive
from cp4gen.flow_matching import Optimiser, PaperFlow, StraightFlow, Trainer, as_layers
from cp4gen.generative_models import FlowMatching
from cp4gen.selected_configs import GeneratorSettings, choose_recipe, with_paper_training
from helpers.terminal import ROOT

QUICK = {"n_epochs": 20, "hidden_dim": 8}
CPU = torch.device("cpu")


def rows(n=60, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 3))
    return x, x[:, :2] + rng.normal(size=(n, 2))


@pytest.fixture(scope="module")
def fitted():
    return FlowMatching(**QUICK).fit(*rows())


def test_default_sampler_is_second_order_on_the_flow_to_a_gaussian():
    def field(y, t):  # Carries e to 2 + e / 2.
        return 2 + (t / 4 - (1 - t)) / (t**2 / 4 + (1 - t) ** 2) * (y - 2 * t)

    noise = torch.linspace(-3, 3, 7, dtype=torch.float64)[:, None]
    errors = [
        float((StraightFlow.integrate(field, noise, steps) - 2 - noise / 2).abs().max())
        for steps in (12, 200, 400)
    ]
    assert errors[0] < 0.06
    assert np.log2(errors[1] / errors[2]) == pytest.approx(2, abs=0.15)


def test_paper_sampler_takes_100_steps_of_one_99th():
    start = torch.ones(1, 1, dtype=torch.float64)
    assert PaperFlow.integrate(lambda y, t: y, start, 100).item() == pytest.approx(
        (100 / 99) ** 100
    )
    assert PaperFlow.integrate(lambda y, t: t, start, 100).item() == pytest.approx(1 + 50 / 99)


@pytest.mark.parametrize("kind", [PaperFlow, StraightFlow])
def test_the_target_is_the_derivative_of_the_path(kind):
    y, noise = torch.tensor(np.random.default_rng(0).normal(size=(2, 9, 2)))
    u = torch.linspace(0.1, 0.9, 9, dtype=torch.float64)[:, None]
    flow = kind(1, 2, 4)
    (t, y_t, target), (later, y_later, _) = flow.path(y, noise, u), flow.path(y, noise, u + 1e-7)
    np.testing.assert_allclose((y_later - y_t) / (later - t), target, atol=2e-3)


def test_paper_network_and_optimiser_match_torchs_own():
    recipe = choose_recipe(GeneratorSettings("paper", hidden_dim=16), 60, 2)
    trainer = Trainer(*rows(), recipe, 0, CPU)
    widths = [6, 16, 16, 16, 16, 2]
    linears = [torch.nn.Linear(a, b) for a, b in pairwise(widths)]
    network = torch.nn.Sequential(*[m for layer in linears for m in (layer, torch.nn.ReLU())][:-1])
    torch.nn.utils.vector_to_parameters(trainer.weights.clone(), network.parameters())
    adam = torch.optim.Adam(network.parameters(), lr=1e-3)
    x, y, t = trainer.x, trainer.y, torch.linspace(0, 1, 60)[:, None]
    for step in range(1, 21):
        adam.zero_grad()
        network(torch.cat([y, x, t], dim=1)).square().mean().backward()
        gradient = torch.cat([part.grad.flatten() for part in network.parameters()])
        trainer.optimiser.update(gradient, 1e-3, step)
        adam.step()
    ours = trainer.flow.velocity(trainer.layers, x, y, t)
    torch.testing.assert_close(ours, network(torch.cat([y, x, t], dim=1)))


def test_rotating_solves_ill_conditioned_least_squares_that_adam_does_not():
    rng = np.random.default_rng(0)
    x = torch.tensor(rng.normal(size=(200, 8)) * np.logspace(0, -2, 8))
    x = x @ torch.tensor(stats.ortho_group.rvs(8, random_state=0))
    truth = torch.tensor(rng.normal(size=(4, 8)))
    flow, errors = PaperFlow(1, 1, 1), {}
    flow.shapes = {"only": (4, 8)}
    for rotate in (False, True):
        weights = torch.zeros(36, dtype=torch.float64)
        optimiser, (matrix, bias) = (
            Optimiser(flow, weights, rotate),
            as_layers(flow, weights)["only"],
        )
        optimiser.decay = 0.0
        for step in range(1, 301):
            gradient = (matrix - truth) @ x.T @ x / len(x)
            optimiser.update(torch.cat([gradient.flatten(), bias]), 0.1 * (1 - step / 300), step)
        errors[rotate] = float((matrix - truth).norm())
    assert errors[True] < errors[False] / 10


def test_default_learns_a_known_bimodal_conditional_distribution():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 8000)
    upper = rng.random(8000) < 0.5 + 0.3 * x
    y = 100 + 2 * x + np.where(upper, 2, -2) + (0.4 + 0.2 * x) * rng.normal(size=8000)
    model = FlowMatching(n_epochs=40, hidden_dim=32).fit(x, y)
    at = np.linspace(-0.9, 0.9, 19)[:, None]
    centred = model.sample(at, 1000)[:, :, 0] - 100 - 2 * at
    share, scale = 0.5 + 0.3 * at, 0.4 + 0.2 * at
    levels = share * stats.norm.cdf(centred, 2, scale)
    levels += (1 - share) * stats.norm.cdf(centred, -2, scale)
    distances = [stats.kstest(case, "uniform").statistic for case in levels]
    assert np.mean(distances) < 0.07 and max(distances) < 0.12


def test_paper_recipe_learns_a_known_gaussian():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 4000)
    model = FlowMatching(protocol="paper", n_epochs=60, hidden_dim=32, batch_size=256)
    members = model.fit(x, 3 * x + rng.normal(size=4000)).sample([-0.5, 0.5], 1000)[:, :, 0]
    np.testing.assert_allclose(members.mean(axis=1), [-1.5, 1.5], atol=0.3)
    np.testing.assert_allclose(members.std(axis=1), 1, atol=0.25)


def test_confidence_is_the_log_density_of_the_members_noise():
    x, y = rows()
    still = FlowMatching(n_epochs=1, lr=1e-20).fit(x, y)  # Its velocity stays zero.
    members, confidence = still.sample_with_confidence(x, 5)
    noise = (members - y.mean(axis=0)) / y.std(axis=0)
    np.testing.assert_allclose(confidence, stats.norm.logpdf(noise).sum(axis=2), atol=1e-5)
    np.testing.assert_array_equal(members, still.sample(x, 5))


@pytest.mark.parametrize("cases", [1, 700, 2100])
def test_first_members_do_not_depend_on_how_many_are_drawn(fitted, cases):
    x = rows(cases)[0]
    few, many = fitted.sample_with_confidence(x, 1), fitted.sample_with_confidence(x, 5)
    assert many[0].shape == (cases, 5, 2)
    for first, whole in zip(few, many, strict=True):
        np.testing.assert_array_equal(first, whole[:, :1])


def test_noise_is_independent_across_cases_calls_and_seeds(fitted):
    same = np.zeros((3000, 3))
    draws = [
        fitted.sample_with_confidence(x, 1, seed=seed)[1][:, 0]
        for x, seed in ((same, None), (same + 1, None), (same, 1))
    ]
    assert stats.kstest(-2 * (draws[0] + np.log(2 * np.pi)), stats.chi2(2).cdf).pvalue > 0.01
    assert np.abs(np.corrcoef(draws) - np.eye(3)).max() < 0.07


def test_seeded_and_blind_to_global_state(fitted):
    def global_state():
        numpy_state = np.random.get_state()  # noqa: NPY002
        return pickle.dumps([torch.get_rng_state().numpy(), numpy_state, random.getstate()])

    x, y = rows()
    before, threads = global_state(), torch.get_num_threads()
    torch.set_num_threads(3)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad(), torch.autocast("cpu"):
            again = FlowMatching(**QUICK).fit(x, y).sample(x)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(threads)
        torch.set_default_dtype(torch.float32)
    assert global_state() == before
    np.testing.assert_array_equal(again, fitted.sample(x))
    other = FlowMatching(seed=1, **QUICK).fit(x, y)
    assert not np.array_equal(other.sample(x, seed=0), again)


def test_units_do_not_change_the_network(fitted):
    x, y = rows()
    scaled = FlowMatching(**QUICK).fit(x * 2.0**20, y * 2.0**-20)
    np.testing.assert_array_equal(scaled.weights_.network, fitted.weights_.network)


def test_early_stopping_keeps_the_spread_of_pure_noise():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(200, 10)), rng.normal(size=(200, 1))
    recipe = choose_recipe(GeneratorSettings(hidden_dim=32), 200, 1)
    trainer = Trainer(x, y, recipe, 0, CPU)
    held_out = set(trainer.validation[1].flatten().tolist())
    assert len(held_out) == 20 and held_out.isdisjoint(trainer.y.flatten().tolist())
    # A network that has memorised its rows answers them with a point.
    assert FlowMatching(hidden_dim=32).fit(x, y).sample(x).std(axis=1).mean() > 0.6


@pytest.mark.parametrize("protocol", ["corrected", "paper"])
def test_a_step_reads_nothing_back_from_its_device(protocol, monkeypatch):
    # Tensors on the meta device have no values, so reading one, or mixing devices, raises.
    monkeypatch.setattr(Trainer, "_random", lambda *_: None)
    recipe = choose_recipe(GeneratorSettings(protocol, hidden_dim=4), 60, 2)
    assert Trainer(*rows(), recipe, 0, torch.device("meta")).take_step(None).is_meta


@pytest.mark.parametrize("protocol", ["corrected", "paper"])
@pytest.mark.parametrize("n", [2, 11])
def test_tiny_tables(protocol, n):
    model = FlowMatching(protocol=protocol, **QUICK).fit(np.arange(n), np.arange(n))
    assert np.isfinite(model.sample([0.5], 4)).all()
    assert model.sample(np.empty((0, 1)), 4).shape == (0, 4, 1)


def test_a_constant_feature_is_ignored():
    x, y = rows()
    x[:, 2] = 0.1
    model = FlowMatching(**QUICK).fit(x, y)
    np.testing.assert_allclose(*model.sample([[1, 1, 0.1], [1, 1, 1e9]], 4000).mean(1), atol=0.1)


def test_named_columns_are_matched_by_name(fitted):
    x, y = rows()
    frame = pd.DataFrame(x, columns=["a", "b", "c"])
    model = FlowMatching(**QUICK).fit(frame, pd.DataFrame(y))
    np.testing.assert_array_equal(model.sample(frame[["c", "a", "b"]]), fitted.sample(x))
    with pytest.raises(ValueError, match="was fitted on"):
        model.sample(frame.rename(columns={"a": "z"}))
    with pytest.raises(ValueError, match="row labels"):
        model.fit(frame, pd.DataFrame(y)[::-1])


@pytest.mark.parametrize(
    ("options", "x", "y", "message"),
    [
        ({}, [[1, 2], [3, np.nan]], [1, 2], "X has nan in row 1, column 1"),
        ({}, [1, 2], [np.inf, 2], "Y has inf in row 0"),
        ({}, np.ma.array([1, 2], mask=[0, 1]), [1, 2], "X has nan in row 1"),
        ({}, [1, 2, 3], [1, 2], "X has 3 rows and Y has 2"),
        ({}, ["a", "b"], [1, 2], "real numbers"),
        ({}, np.zeros((2, 2, 2)), [1, 2], r"not \(2, 2, 2\)"),
        ({}, [1], [1], "at least 2 rows"),
        ({}, [1, 2], [[1, 5], [2, 5]], "column 1 of Y is constant"),
        ({"protocol": "best"}, [1, 2], [1, 2], "protocol must be"),
        ({"n_epochs": 0}, [1, 2], [1, 2], "n_epochs must be"),
        ({"timesteps": 2.5}, [1, 2], [1, 2], "timesteps must be"),
        ({"lr": np.nan}, [1, 2], [1, 2], "lr must be"),
        ({"device": "cuda:99"}, [1, 2], [1, 2], "not available; choose from cpu"),
        ({"lr": 1e9}, [1, 2], [1, 2], "training diverged"),
        ({"lr": 1e9, "protocol": "paper"}, [1, 2], [1, 2], "training diverged"),
    ],
)
def test_fit_names_what_is_wrong(options, x, y, message):
    with pytest.raises(ValueError, match=message):
        FlowMatching(**options).fit(x, y)


def test_sample_names_what_is_wrong(fitted):
    for model, x, members, message in [
        (FlowMatching(), np.ones((1, 3)), 1, "call fit"),
        (fitted, np.ones(3), 1, r"shape \(cases, 3\)"),
        (fitted, np.ones((1, 3)), 0, "n_samples must be"),
        (fitted, np.ones((1, 3)), 10**9, "past the limit"),
        (fitted, [[0, 0, 0], [1e90, 0, 0]], 1, "infinite members for case 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.sample(x, members)


def test_saving_and_pickling_keep_the_members(fitted, tmp_path):
    x = rows()[0]
    fitted.save(tmp_path / "generator.npz")
    for copy in (FlowMatching.load(tmp_path / "generator.npz"), pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_array_equal(copy.sample(x), fitted.sample(x))


def test_incomplete_and_later_files_are_refused(fitted, tmp_path):
    path = tmp_path / "generator.npz"
    fitted.save(path)
    header, arrays = read_archive(path, "generator", 2)
    write_archive(path, "generator", 1, header, {"network": arrays["network"]})
    with pytest.raises(ValueError, match="damaged"):
        FlowMatching.load(path)
    write_archive(path, "generator", 3, {}, arrays)
    with pytest.raises(ValueError, match="version 3"):
        FlowMatching.load(path)


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_of_each_version_still_gives_its_distribution(version):
    # Trained on x uniform in [-1, 1] and y = 10 + 3 x + e / 2.
    model = FlowMatching.load(ROOT / "tests/formats" / f"generator_v{version}.npz")
    members = model.sample([-0.5, 0.5], 2000)[:, :, 0]
    np.testing.assert_allclose(members.mean(axis=1), [8.5, 11.5], atol=0.15)
    np.testing.assert_allclose(members.std(axis=1), 0.5, atol=0.1)


@pytest.mark.parametrize(
    ("name", "n", "steps"),
    [("s_curve", 3000, 60_000), ("bio", 27_438, 108_000), ("energy", 460, 40_000)],
)
def test_paper_recipe_takes_the_authors_steps_and_the_default_ignores_the_name(name, n, steps):
    assert choose_recipe(with_paper_training(GeneratorSettings("paper"), name), n, 1).steps == steps
    assert with_paper_training(GeneratorSettings(), name) == GeneratorSettings()


@pytest.mark.parametrize("protocol", ["corrected", "paper"])
def test_overrides_reach_either_recipe(protocol):
    given = GeneratorSettings(protocol, n_epochs=7, batch_size=100, hidden_dim=5, timesteps=3, lr=2)
    recipe = choose_recipe(with_paper_training(given, "bio"), 1000, 1)
    assert recipe.steps == 7 * (1000 - recipe.validation_rows) / 100
    assert (recipe.hidden_dim, recipe.timesteps, recipe.lr) == (5, 3, 2)


def test_a_clone_has_the_parameters_and_no_weights():
    copy = clone(FlowMatching(seed=3, device="cpu", **QUICK).fit(*rows()))
    assert (copy.seed, copy.device, copy.hidden_dim) == (3, "cpu", 8)
    assert not hasattr(copy, "weights_")
