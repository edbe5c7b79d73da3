# v4 replays the steps that D4RL logged more closely than v5: see docs/datasets.md.
dataset: hopper-medium-replay-v2
env: Hopper-v4
privacy:
  epsilon: 8
