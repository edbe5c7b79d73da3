dataset: mujoco/halfcheetah/expert-v0
env: HalfCheetah-v5
privacy:
  epsilon: 8
