"""Progress of long jobs. The library is silent unless a listener, such as the command line, is set."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Advance = Callable[[int], None]
Listener = Callable[[str, int | None], AbstractContextManager[Advance]]

_listener: ContextVar[Listener | None] = ContextVar("progress_listener", default=None)


@contextmanager
def reporting_to(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def task(description: str, total: int | None = None) -> Iterator[Advance]:
    """Announce a stage of work, and yield a function that counts its finished steps."""
    listener = _listener.get()
    if listener is None:
        yield lambda _steps: None
    else:
        with listener(description, total) as advance:
            yield advance
