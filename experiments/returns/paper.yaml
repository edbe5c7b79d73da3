# PriMORL at its paper's two Pendulum settings: 30,000 trajectories, q = 0.001, 7,000 rounds.
out: runs/paper
dataset: demo-30000
method: primorl
sweep:
  - privacy.noise_multiplier=0.35,0.52 seed=0
