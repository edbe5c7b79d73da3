dataset: mujoco/walker2d/expert-v0
env: Walker2d-v5
privacy:
  epsilon: 8
