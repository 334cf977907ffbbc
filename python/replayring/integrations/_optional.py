"""Importing the libraries that the package itself does without."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(adapter: str, packages: str) -> Iterator[None]:
    """Surrounds an adapter's imports, so that one that is missing says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{error}; {adapter} needs: pip install {packages}", name=error.name) from error
