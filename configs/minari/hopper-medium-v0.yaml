dataset: mujoco/hopper/medium-v0
env: Hopper-v5
privacy:
  epsilon: 8
