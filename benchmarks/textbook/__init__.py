"""NumPy programs as their fields' textbooks would write them. None may be changed to suit the compiler."""

from importlib import import_module
from pkgutil import iter_modules

from .catalogue import PROGRAMS

__all__ = ["PROGRAMS"]

for _field in iter_modules(__path__):
    import_module(f".{_field.name}", __name__)
