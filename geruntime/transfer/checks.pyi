"""Used from Cython only: see checks.pxd."""
