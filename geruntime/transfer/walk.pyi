"""Used from Cython only: see walk.pxd."""

__pyx_capi__: dict[str, object]
