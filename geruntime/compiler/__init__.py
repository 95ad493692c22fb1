"""From a graph to kernels and buffers, once; and from input shapes to tilings and offsets, once a shape."""
