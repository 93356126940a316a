"""Keeps the garbage collector's full passes short.

Messages that a worker holds for their time bring one on. Over all that Django and Celery have
imported, in pages shared with the children, it would stop the worker for a fifth of a second.
"""

import gc


def freeze() -> None:
    """Exempt what exists at start-up from collection, since it lasts as long as the process."""
    gc.collect()
    gc.freeze()
