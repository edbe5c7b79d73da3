# Pendulum and cartpole at epsilon = 1, beside the baselines.
out: runs/classic
sweep:
  - dataset=demo,data/generated/cartpole-balance.hdf5,data/generated/cartpole-swingup.hdf5 method=private,bc,mopo seed=0,1,2
  - dataset=demo method=primorl seed=0,1,2
