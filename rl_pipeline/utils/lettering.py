"""Drawing names in charts, whatever script they are written in."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
from matplotlib.font_manager import get_font_names

# Matplotlib's own font has no Chinese, Japanese or Korean. These come with each system.
FALLBACK_FONTS = (
    *("Microsoft JhengHei", "Microsoft YaHei", "Yu Gothic", "Malgun Gothic"),  # Windows
    "Arial Unicode MS",  # macOS
    "Noto Sans CJK JP",  # Linux
)


@contextmanager
def any_script() -> Iterator[None]:
    """A letter that no installed font has is drawn as a box, which needs no warning besides."""
    installed = set(get_font_names())
    fallbacks = [name for name in FALLBACK_FONTS if name in installed]
    families = [*matplotlib.rcParams["font.family"], *fallbacks]
    logger = logging.getLogger("matplotlib.font_manager")
    logger.addFilter(_is_not_about_weight)
    try:
        with matplotlib.rc_context({"font.family": families}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
            yield
    finally:
        logger.removeFilter(_is_not_about_weight)


def _is_not_about_weight(record: logging.LogRecord) -> bool:
    """A fallback font may have no bold, and its regular weight will do."""
    return "Failed to find font weight" not in record.getMessage()
