dataset: mujoco/halfcheetah/simple-v0
env: HalfCheetah-v5
privacy:
  epsilon: 8
