# One change at a time to the default recipe, on the Pendulum demo at epsilon = 1.
out: runs/ablation
sweep:
  - seed=0,1,2
  - model.members=1,7 seed=0,1,2
  - model.clipping=per_layer seed=0,1,2
  - model.optimiser=adam seed=0,1,2
  - policy.penalty=covariance,deviation seed=0,1,2
  - policy.penalty_weight=0,2,8 seed=0,1,2
