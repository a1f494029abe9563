"""A Dask cluster whose workers are guests, each with a kernel of its own."""

try:
    import distributed  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "cokern.dask needs Dask; install it with `pip install './python[dask]'`", name=error.name
    ) from error

from .cluster import CokernCluster
from .guest import GuestError

__all__ = ["CokernCluster", "GuestError"]
