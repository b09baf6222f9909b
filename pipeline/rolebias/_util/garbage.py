"""Settings for processes that are ours alone: the command's and the actors'."""

import gc


def collect_garbage_rarely() -> None:
    """Requests and imports make millions of objects and hardly any cycles, so most passes find nothing."""
    gc.set_threshold(100_000, 10, 10)
