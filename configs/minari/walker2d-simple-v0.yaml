dataset: mujoco/walker2d/simple-v0
env: Walker2d-v5
privacy:
  epsilon: 8
