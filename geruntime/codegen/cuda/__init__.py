"""The CUDA dialect: the same kernel bodies and emitters, with a block of threads to each tile."""
