# Of the versions that Gymnasium still runs, v4 is the closest to the one D4RL recorded in.
dataset: walker2d-medium-expert-v2
env: Walker2d-v4
privacy:
  epsilon: 8
