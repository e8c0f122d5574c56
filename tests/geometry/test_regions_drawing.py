import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
import shapely
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from cp4gen.geometry.regions import Regions
from helpers.regions import five_kinds, random_regions


def shade_at(ax, points):
    canvas = FigureCanvasAgg(ax.figure)
    canvas.draw()
    columns, rows = ax.transData.transform(points).astype(int).T
    return np.asarray(canvas.buffer_rgba())[::-1][rows, columns, 0].tolist()


def test_overlaps_are_no_darker_and_have_no_inner_outline():
    discs = Regions.from_ellipsoids([[[0, 0], [1, 0], [1, 0]]], [[np.eye(2)] * 3])
    ax = discs.plot(Figure().subplots(), color="black")
    *inside, outside = shade_at(ax, [[-0.5, 0], [0.5, 0], [1.5, 0], [0, 0], [1, 0], [-0.9, 0.9]])
    assert len(set(inside)) == 1 and inside[0] < outside == 255


@pytest.mark.parametrize("seed", range(3))
def test_the_outline_is_the_boundary_of_the_union(seed):
    region = random_regions(seed, 1, 8, 2)
    angles = np.linspace(0, 2 * np.pi, 4000, endpoint=False)
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    pieces = zip(*region.ellipsoids(0), strict=True)
    rings = [center + circle @ np.linalg.cholesky(shape).T for center, shape in pieces]
    boundary = shapely.union_all(shapely.polygons(rings)).boundary
    outline = region.plot(Figure().subplots()).lines[0].get_xydata()
    drawn = shapely.points(outline[~np.isnan(outline[:, 0])][::10])
    assert shapely.distance(drawn, boundary).max() < 1e-4
    length = np.nansum(np.linalg.norm(np.diff(outline, axis=0), axis=1))
    assert length == pytest.approx(boundary.length, rel=1e-3)


def test_higher_dimensions_are_projected_and_the_limits_follow():
    plain = random_regions(0, 1, 3, 4)
    region = Regions(plain.mixture, plain.thresholds, None, ("a", "b", "c", "d"))
    ax = Figure().subplots()
    assert region.plot(ax, coordinates=("d", 1)) is ax
    lower, upper = (ends[0, [3, 1]] for ends in region.bounds())
    assert ax.dataLim.min == pytest.approx(lower) and ax.dataLim.max == pytest.approx(upper)
    assert ax.get_xlim()[0] < lower[0] and ax.get_ylim()[1] > upper[1]


def test_intervals_are_bands():
    ax = five_kinds(1)[3].plot(Figure().subplots(), color="black")
    ax.set_ylim(0, 1)
    first, gap, second = shade_at(ax, [[1, 0.5], [5, 0.5], [10, 0.5]])
    assert first == second < gap == 255


@pytest.mark.parametrize("d", [1, 2, 3])
def test_every_kind_of_set_draws_with_one_legend_entry(d):
    ax = Figure().subplots()
    for region in five_kinds(d):
        region.plot(ax, label=str(region.labels["kind"][0]))
    assert [text.get_text() for text in ax.legend().get_texts()] == list("abcde")
    assert np.isfinite([*ax.get_xlim(), *ax.get_ylim()]).all()
    ax.figure.savefig(io.BytesIO(), format="pdf")


@pytest.mark.parametrize(("case", "filled"), [(0, False), (4, True)])
def test_the_whole_space_fills_the_axes_and_the_empty_set_does_not(case, filled):
    ax = five_kinds(2)[case].plot(Figure().subplots(), color="black")
    ax.set(xlim=(100, 200), ylim=(100, 200))
    assert (shade_at(ax, [[150, 150]])[0] < 255) == filled


def test_coordinate_names_stay_text():
    plain = random_regions(0, 1, 2, 2)
    figure = plt.figure()
    ax = Regions(plain.mixture, plain.thresholds, None, (r"$\nope$", "y")).plot()
    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)
    assert ax.get_xlabel() == r"$\nope$"


@pytest.mark.parametrize("coordinates", [(0, 3), (1, 1), (0, 1, 2), ("x", 0), ()])
def test_bad_coordinates(coordinates):
    with pytest.raises(ValueError, match="coordinate"):
        random_regions(0, 1, 2, 3).plot(Figure().subplots(), coordinates)
