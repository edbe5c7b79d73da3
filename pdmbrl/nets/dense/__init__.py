"""Forward and backward passes of dense ensembles: in PyTorch for any device, and in C for x86 processors."""
