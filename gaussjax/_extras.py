"""Importing what only an optional extra installs."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def extra(name: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"gaussjax.{name} needs {error.name}. Install it: pip install 'gaussjax[{name}]'",
            name=error.name,
        ) from None
