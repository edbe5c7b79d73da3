dataset: mujoco/halfcheetah/medium-v0
env: HalfCheetah-v5
privacy:
  epsilon: 8
