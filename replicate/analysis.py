"""The analysis package, under a name that a user's own analysis.py or analysis/ cannot hide.

That package imports its own modules relatively, so it works under either name.
"""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from analysis import claims, outputs, pipeline

    __all__ = ["claims", "outputs", "pipeline"]
else:
    __path__ = [str(Path(__file__).parents[1] / "analysis")]
