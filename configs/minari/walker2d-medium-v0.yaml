dataset: mujoco/walker2d/medium-v0
env: Walker2d-v5
privacy:
  epsilon: 8
