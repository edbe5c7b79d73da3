# Of the versions that Gymnasium still runs, v4 is the closest to the one D4RL recorded in.
dataset: hopper-medium-replay-v2
env: Hopper-v4
privacy:
  epsilon: 8
