"""The keys that describe the logs of stays and of homes."""

import pdmbrl
from pdmbrl.cli.settings import build_config, parse_arguments
from pdmbrl.cli.train import COMMAND

STAYS = [
    *("columns.action=fluid_level,vaso_level", "columns.user=patient_id", "columns.episode=stay_id"),
    *("columns.step=charttime", "columns.outcome=survived"),
    *("action_values.fluid_level=[0,1,2,3,4]", "action_values.vaso_level=[0,1,2,3,4]"),
]
CLUSTER, MEASUREMENTS = ["columns.obs=cluster", "columns.categorical=cluster"], ["columns.obs=f_*"]
HOMES = [
    *("columns.obs=indoor_temp,outdoor_temp,hour,price", "columns.action=heater_power"),
    *("columns.episode=home_id", "columns.step=timestamp", "action_low=0", "action_high=1"),
]
KNOWLEDGE = [
    *("periods.hour=24", "columns.external=outdoor_temp,hour,price"),
    "reward_formula=-10*price*heater_power - 0.3*max(where(7 <= hour < 23, 20, 16) - indoor_temp, 0)**2",
]


def config_of(keys: list[str]) -> pdmbrl.TrainConfig:
    return build_config(COMMAND, parse_arguments(keys))
