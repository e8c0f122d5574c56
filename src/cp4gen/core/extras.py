"""Optional dependencies, and the command that installs each."""

from importlib.util import find_spec


def require(module: str, extra: str) -> None:
    """Raise ImportError, with the install command, unless `module` is installed."""
    if find_spec(module) is None:
        raise ImportError(
            f'this needs {module}: in a clone of cp4gen, run  pip install ".[{extra}]"'
        )
