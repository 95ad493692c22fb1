"""Number formats, memory, tensors, threads and the device seam: what every other layer stands on."""
