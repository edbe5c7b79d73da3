# v4 replays the steps that D4RL logged more closely than v5: see docs/datasets.md.
dataset: halfcheetah-random-v2
env: HalfCheetah-v4
privacy:
  epsilon: 8
