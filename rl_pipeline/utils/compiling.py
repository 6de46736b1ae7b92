"""Compiling with Numba, into a cache that is never stale and need not be writable."""

import hashlib
import logging
import os
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba import extending

Kernel = TypeVar("Kernel")

PACKAGE_DIR = Path(__file__).parents[1]
OUR_IMPORT = re.compile(r"^from (rl_pipeline[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)

logger = logging.getLogger(__name__)


def jit(*signature: str, is_inner: bool = False, **options: Any) -> Callable[[Kernel], Kernel]:
    """Like `numba.njit(cache=True)`, whose cache notices changes only in a kernel's own file.

    Compiled code also holds the kernels and constants that it imports. So each version of those
    sources gets a cache folder of its own.

    A kernel that `is_inner` can be called only by other kernels, and compiles far sooner for it.
    """
    options["no_cfunc_wrapper"] = True
    if is_inner:
        return cast(Callable[[Kernel], Kernel], extending.register_jitable(**options))

    def decorate(kernel: Any) -> Any:
        root = _cache_root()
        njit = cast(Any, numba.njit)
        if root is None:
            return njit(*signature, **options)(kernel)
        config: Any = numba.config
        callers_folder = config.CACHE_DIR
        source = Path(sys.modules[kernel.__module__].__file__ or "")
        config.CACHE_DIR = str(root / _sources_digest(source))
        try:
            return njit(*signature, cache=True, **options)(kernel)
        finally:
            config.CACHE_DIR = callers_folder

    return cast(Callable[[Kernel], Kernel], decorate)


def intrinsic(definition: Any) -> Callable[..., Any]:
    """Numba's decorator, whose own annotation takes the typing context for an argument."""
    return cast(Callable[..., Any], extending.intrinsic(definition))


def specialise(kernel: Kernel, *examples: Any) -> Kernel:
    """The kernel, compiled now for the types of these arguments, and for no others.

    A call then skips Numba's look at its arguments, which for nested tuples takes as long as a
    small network does. So every array must have its example's dtype, and be contiguous.
    """
    types = tuple(map(numba.typeof, examples))
    return cast(Kernel, cast(Any, kernel).compile(types))


def announce_if_new(kernel: Any, what: str) -> bool:
    """Whether the kernel has yet to be put in the cache. If so, say why there is a wait."""
    folder = kernel.stats.cache_path
    if folder is None:  # which has had its own warning
        return False
    if kernel.signatures or any(Path(folder).glob(f"*.{kernel.__name__}-*.nbi")):
        return False
    logger.info(f"Compiling {what}, which only the first run has to do.")
    return True


@cache
def _cache_root() -> Path | None:
    """The first that can be written to. Never the shared temporary folder: a cache holds code."""
    asked_for = os.environ.get("NUMBA_CACHE_DIR")
    folders = [Path(asked_for)] if asked_for else []
    folders += [PACKAGE_DIR / "__pycache__", platformdirs.user_cache_path("rl_pipeline")]
    root = next(filter(_is_writable, folders), None)
    if root is None:
        logger.warning(
            "There is no writable folder for compiled code, so every run compiles it again."
            " To keep it, set NUMBA_CACHE_DIR."
        )
    return root


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        probe = folder / f"{os.getpid()}.probe"  # os.access ignores Windows' access lists
        probe.touch()
        probe.unlink(missing_ok=True)
    except OSError:
        return False
    return True


@cache
def _sources_digest(source: Path) -> str:
    """Of this file, and of every file of ours that it imports, however indirectly."""
    texts: dict[Path, str] = {}
    waiting = [source]
    while waiting:
        file = waiting.pop()
        if file in texts or not file.is_file():
            continue
        texts[file] = file.read_text("utf-8")
        for module, names in OUR_IMPORT.findall(texts[file]):
            path = PACKAGE_DIR.parent.joinpath(*module.split("."))
            waiting.append(path.with_suffix(".py"))
            waiting += [path / f"{name}.py" for name in re.findall(r"\w+", names)]  # if modules
    return hashlib.sha256("".join(sorted(texts.values())).encode()).hexdigest()[:12]
