# The non-private baseline on the sets of locomotion.yaml, into the same folder.
out: runs/locomotion
method: mopo
sweep:
  - dataset=data/generated/halfcheetah-medium.hdf5,data/generated/halfcheetah-mixed.hdf5 env=HalfCheetah-v5 seed=0
  - dataset=data/generated/hopper-medium.hdf5 env=Hopper-v5 seed=0
  - dataset=data/generated/walker2d-medium.hdf5 env=Walker2d-v5 seed=0
