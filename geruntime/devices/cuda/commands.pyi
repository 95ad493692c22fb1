from collections.abc import Iterable
from typing import TypeAlias, final

from geruntime.devices.cuda.cublas import Cublas
from geruntime.devices.cuda.driver import Resource
from geruntime.devices.cuda.gemm import Gemm

_Pointers: TypeAlias = Iterable[tuple[int | None, int]]

@final
class CommandList:
    def launch(
        self,
        stream: int,
        function: int,
        grid: tuple[int, int, int],
        pointers: _Pointers,
        words: Iterable[int],
    ) -> None: ...
    def multiply(
        self, stream: int, handle: Cublas, gemm: Gemm, pointers: _Pointers, *, tf32: bool
    ) -> None: ...
    def record(self, stream: int, event: Resource) -> None: ...
    def wait(self, stream: int, event: Resource) -> None: ...
    def replay(self, streams: list[int], bases: list[int]) -> None: ...
