"""Writing a dataset as Zarr or NetCDF, so that a reader sees the old one or the new one."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from cp4gen.core.extras import require
from cp4gen.files.atomic import PathLike, atomic_path
from cp4gen.files.folders import atomic_folder, hidden_folder

if TYPE_CHECKING:
    import xarray as xr


def write_grid(path: PathLike, dataset: xr.Dataset) -> None:
    """Compute and write a dataset. Workers write chunks of Zarr, which they may safely do twice."""
    if Path(path).suffix.lower() == ".zarr":
        with atomic_folder(path) as folder:
            _to_zarr(folder, dataset)
        return
    require("netCDF4", "files")
    # A worker that died while it wrote NetCDF would spoil the file, so only this process does.
    with hidden_folder(path) as folder, atomic_path(path) as temporary:
        if not (lazy := [name for name, array in dataset.items() if array.chunks]):
            dataset.to_netcdf(temporary)
            return
        import xarray as xr

        _to_zarr(folder, xr.Dataset({n: (dataset[n].dims, dataset[n].data) for n in lazy}))
        with xr.open_zarr(folder, chunks={}) as staged:
            whole = dataset.assign({n: dataset[n].variable.copy(data=staged[n].data) for n in lazy})
            _plain(whole).to_netcdf(temporary, compute=False).compute(scheduler="synchronous")


def _to_zarr(folder: Path, dataset: xr.Dataset) -> None:
    require("zarr", "files")
    dataset = _plain(dataset)
    even = {
        n: x.variable.chunk(dict(zip(x.dims, x.data.chunksize, strict=True)))
        for n, x in dataset.items()
        if x.chunks
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata|.*Zarr V3 specification")
        dataset.assign(even).to_zarr(folder, mode="w")


def _plain(dataset: xr.Dataset) -> xr.Dataset:
    """Without the source's chunks, compression and packing; times keep their units."""
    dataset = dataset.assign_coords(
        {n: x.variable.compute() for n, x in dataset.coords.items()}
    ).copy()
    for variable in dataset.variables.values():
        variable.encoding = {
            k: x for k, x in variable.encoding.items() if k in ("units", "calendar", "bounds")
        }
    return dataset
