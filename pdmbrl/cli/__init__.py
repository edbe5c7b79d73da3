"""The command line: one small module per command. The only package that knows Hydra."""
