"""One run over several processes, which torchrun or srun has started."""
