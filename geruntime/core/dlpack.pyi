# Its functions are for Cython only.
