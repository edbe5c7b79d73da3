# Stand-ins for D4RL's sets, 1,000 trajectories each. docs/results.md says how they are made.
out: runs/locomotion
sweep:
  - dataset=data/generated/halfcheetah-medium.hdf5,data/generated/halfcheetah-mixed.hdf5 env=HalfCheetah-v5 method=private,bc privacy.epsilon=8 seed=0,1,2
  - dataset=data/generated/hopper-medium.hdf5 env=Hopper-v5 method=private,bc privacy.epsilon=8 seed=0,1,2
  - dataset=data/generated/walker2d-medium.hdf5 env=Walker2d-v5 method=private,bc privacy.epsilon=8 seed=0,1,2
  - dataset=data/generated/halfcheetah-medium.hdf5,data/generated/halfcheetah-mixed.hdf5 env=HalfCheetah-v5 method=private,bc privacy.epsilon=1 seed=0
  - dataset=data/generated/hopper-medium.hdf5 env=Hopper-v5 method=private,bc privacy.epsilon=1 seed=0
  - dataset=data/generated/walker2d-medium.hdf5 env=Walker2d-v5 method=private,bc privacy.epsilon=1 seed=0
