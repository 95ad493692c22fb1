VARIANTS: tuple[str, ...]
SUPPORTED_VARIANTS: tuple[str, ...]

def active_variant() -> str: ...
def limit_variant(name: str) -> None: ...

__pyx_capi__: dict[str, object]
