"""Check every node through Slurm or Ray."""
