dataset: mujoco/hopper/expert-v0
env: Hopper-v5
privacy:
  epsilon: 8
