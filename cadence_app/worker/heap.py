"""Keeps the garbage collector's full passes short.

Messages that a worker holds for their time bring one on. Over all that Django and Celery have
imported, in pages shared with the children, it would stop the worker for a fifth of a second.
"""

import gc


def freeze() -> None:
    """What exists at start-up lasts as long as the process, so it need not be looked at again."""
    gc.collect()
    gc.freeze()
