dataset: mujoco/hopper/simple-v0
env: Hopper-v5
privacy:
  epsilon: 8
