"""A released import path. The code is in `pdmbrl.text.reward`."""

from pdmbrl.text.reward import TextReward, load_text_reward

__all__ = ["TextReward", "load_text_reward"]
