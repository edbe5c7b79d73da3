# v4 replays the steps that D4RL logged more closely than v5: see docs/datasets.md.
dataset: walker2d-random-v2
env: Walker2d-v4
privacy:
  epsilon: 8
