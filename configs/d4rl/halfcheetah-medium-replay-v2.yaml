# Of the versions that Gymnasium still runs, v4 is the closest to the one D4RL recorded in.
dataset: halfcheetah-medium-replay-v2
env: HalfCheetah-v4
privacy:
  epsilon: 8
