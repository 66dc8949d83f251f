"""Who holds the GPU's memory. docs/memory.md gives the rules.

history   replays the snapshots of each process on each GPU
holders   sums a snapshot by line, and splits the whole GPU into its uses
compiled  reads what the functions that XLA compiled need
growth    finds the line whose live bytes keep growing
"""
