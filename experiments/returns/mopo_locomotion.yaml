# The baselines that are not private, on the sets of locomotion.yaml and into the same folder.
out: runs/locomotion
sweep:
  - dataset=data/generated/halfcheetah-medium.hdf5,data/generated/halfcheetah-mixed.hdf5,data/generated/halfcheetah-random.hdf5 env=HalfCheetah-v5 method=mopo
  - dataset=data/generated/hopper-medium.hdf5 env=Hopper-v5 method=mobile
  - dataset=data/generated/walker2d-medium.hdf5 env=Walker2d-v5 method=mobile
