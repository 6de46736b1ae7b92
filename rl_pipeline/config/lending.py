"""Names for Python objects, so that a config can stand for them.

A notebook's classes, a lambda and an env instance cannot be imported. While `train` runs they are
*lent*: they can be found as members of `__main__`.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, count
from typing import Any

MAIN = "__main__"

lent: dict[str, Any] = {}


@contextmanager
def lending() -> Iterator[None]:
    """What is lent within the block is forgotten at its end."""
    before = dict(lent)
    try:
        yield
    finally:
        lent.clear()
        lent.update(before)


def name_of(creator: Any) -> tuple[str, str]:
    """The module and the name by which a class or a function can be found."""
    inner = creator.func if isinstance(creator, partial) else creator
    module = getattr(inner, "__module__", MAIN)
    name = getattr(inner, "__name__", type(inner).__name__)
    if module != MAIN and getattr(sys.modules.get(module), name, None) is creator:
        return module, name
    return MAIN, lend(creator, name)


def lend(thing: Any, name: str) -> str:
    """Gives its name in `__main__`, which is this one if that is free."""
    name = re.sub(r"\W+", "_", name).strip("_")
    names = chain([name], (f"{name}_{number}" for number in count(2)))
    free = next(each for each in names if lent.get(each, thing) is thing)
    lent[free] = thing
    return free
