"""Names for Python objects, so that a config can stand for them.

A notebook's classes, a lambda and an env instance cannot be imported. While `train` runs they are
*lent*: they can be found as members of `__main__`.
"""

import hashlib
import inspect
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
    return MAIN, lend(creator, name, _particulars(creator))


def _particulars(creator: Any) -> Any:
    """What tells a lambda, a closure or a partial from others of the same name."""
    if isinstance(creator, partial):
        return [_particulars(creator.func), creator.args, creator.keywords]
    if not inspect.isfunction(creator):
        return None
    seen = inspect.getclosurevars(creator)
    if creator.__name__ != "<lambda>":
        return dict(seen.nonlocals)
    code = creator.__code__
    return [code.co_names, code.co_consts, creator.__defaults__, {**seen.globals, **seen.nonlocals}]


def lend(thing: Any, name: str, particulars: Any = None) -> str:
    """Gives its name in `__main__`. Runs are compared by that, so `particulars` go into it."""
    name = re.sub(r"\W+", "_", name).strip("_")
    if particulars:
        text = re.sub(r" at 0x\w+", "", repr(particulars))  # an address differs from run to run
        name += f"_{hashlib.sha256(text.encode()).hexdigest()[:6]}"
    names = chain([name], (f"{name}_{number}" for number in count(2)))
    free = next(each for each in names if lent.get(each, thing) is thing)
    lent[free] = thing
    return free
