"""The largest settings that are accepted, from a user and from a release alike.

Each lies well above real use, and is there to refuse a slip or a hostile file before it exhausts the machine.
"""

from collections.abc import Sequence
from itertools import pairwise

from pdmbrl.common.errors import UserError

MAX_WIDTH = 16_384
"""Units in one hidden layer."""
MAX_DEPTH = 64
"""Hidden layers in one network."""
MAX_MEMBERS = 256
MAX_SNAPSHOTS = 256
MAX_DRAWS = 128
MAX_NETWORKS = 1024
"""Networks in an ensemble: its members, times its snapshots, times twice its draws."""
MAX_WEIGHTS = 500_000_000
"""Weights of all of an ensemble's networks together, as `count_weights` counts them."""
MAX_INPUTS = 10_000
"""Of the dynamics: a state with its history, and an action. Each value of a discrete one is an input."""
MAX_CATEGORY_VALUES = 65_536
"""Listed values of all categories together."""
MAX_EFFECTS = 10_000_000
"""Entries in the table of each discrete action's effect at each value of a category."""
MOST_CORRELATED = 768
"""Past this many values, their correlations are not measured or used. That would cost their square."""

MAX_ROUNDS = 10_000_000
MAX_PLD_ROUNDS = 1_000_000
MAX_PLD_EPSILON = 200_000
"""Past either, a privacy loss distribution would take minutes or gigabytes, so RDP gives the bound."""
MAX_LOCAL_EPOCHS = 10_000
MAX_UPDATES = 100_000_000
MAX_BATCH_SIZE = 1_000_000
MAX_ROLLOUTS = 1_000_000
MAX_BUFFER_SIZE = 100_000_000
"""Model transitions held at once: in the replay buffer, or from one round of rollouts."""
MAX_ACTIVATIONS = 2_000_000_000
"""Hidden values of one pass: its rows, times its networks, times the sum of their widths."""

MAX_VALUES = 8192
"""Values of one category or discrete action."""
MAX_NAME_LENGTH = 200
"""Characters in the name of a column or of a value."""
MAX_HISTORY = 32
MAX_RULES = 64
MAX_FORMULA_LENGTH = 4000
MAX_FORMULA_NESTING = 100

MAX_HORIZON = 10_000_000
MAX_SIMULATOR_STEPS = 20_000_000
MAX_PLANNED_UNITS = 10_000_000_000
MAX_EPISODES = 10_000_000
MAX_PAIRS = 1_000_000
MAX_QUERY_STEPS = 100_000_000
"""Model steps behind one folder of queries, with the lead-ins."""
MAX_LABELS = 10_000_000
"""Labels of all simulated users together."""
MAX_CANARIES = 10_000

MAX_TOKENS = 1_000_000
MAX_LORA_RANK = 4096
MAX_RESPONSES = 65_536
"""Responses that a language model draws in one step."""

MAX_SWEEP_JOBS = 10_000
MAX_CONFIG_BYTES = 1 << 20
"""One YAML file of settings."""
MAX_CONFIG_FILES = 200
"""Files that `defaults` lists bring in, each counted as often as it is included."""
MAX_CONFIG_VALUES = 20_000
"""Keys and values in those files, once their aliases are written out."""
MAX_VALUE_LENGTH = 1 << 20
"""Characters that references such as `${seed}` add to the settings."""
MAX_YAML_NESTING = 20
"""Levels of lists and mappings in YAML and on the command line, and of references."""
MAX_JSON_NESTING = 64


def count_weights(widths: Sequence[int], networks: int = 1) -> int:
    """Weights and biases of dense networks with these `widths`, from the inputs to the outputs."""
    return networks * sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))


def check_size(size: int, limit: int, what: str, keys: str) -> None:
    """Refuse `size` of `what`, which follows from the settings `keys`, if it is past `limit`."""
    if size > limit:
        raise UserError(f"{keys} would make {size:,} {what}, and the limit is {limit:,}. Lower one of them.")


def check_network(keys: str, widths: Sequence[int], networks: int = 1, rows: int = 1) -> None:
    """Refuse `networks` with these layer `widths`, which take `rows` at once, if they are too large."""
    check_size(networks, MAX_NETWORKS, "networks", keys)
    check_size(count_weights(widths, networks), MAX_WEIGHTS, "weights", keys)
    check_size(rows * networks * sum(widths), MAX_ACTIVATIONS, "hidden values in one pass", keys)
