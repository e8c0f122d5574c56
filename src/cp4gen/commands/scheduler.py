"""Where the chunks of fields are computed: on this machine's cores, or on a Dask cluster."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from cp4gen.core.chunks import thread_count
from cp4gen.core.extras import require


def add_scheduler_argument(parser: argparse.ArgumentParser) -> None:
    text = "fields: the address of a running Dask cluster (default: this machine's cores)"
    parser.add_argument("--scheduler", metavar="ADDRESS", help=text)


@contextmanager
def on_scheduler(address: str | None) -> Iterator[None]:
    import dask

    engine: Any = partial(dask.config.set, scheduler="threads", num_workers=thread_count())
    lost: tuple = ()
    if address:
        require("distributed", "fields")
        from distributed import Client, KilledWorker

        engine, lost = partial(Client, address), (KilledWorker,)
    try:
        with engine():
            yield
    except lost:
        raise OSError("Dask's workers keep dying on one chunk; give them more memory") from None
    except RuntimeError as error:  # As the codecs and the NetCDF library report damage.
        raise OSError(f"a chunk of the files cannot be read ({error})") from None
