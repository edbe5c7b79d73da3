"""A released import path. The code is in `pdmbrl.text.align`."""

from pdmbrl.config.align import AlignConfig
from pdmbrl.text.align import AlignResult, align

__all__ = ["AlignConfig", "AlignResult", "align"]
