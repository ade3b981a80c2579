"""The process that stands between one lease's browser and everything else."""
