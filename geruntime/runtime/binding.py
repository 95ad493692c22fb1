"""Fills the zero-copy table of one run: uses the caller's memory where kernels can, and stand-ins where not."""

from collections.abc import Sequence
from typing import Any

from geruntime.core.errors import GeTypeError, GeValueError
from geruntime.core.memory import Allocator
from geruntime.core.tensor import Tensor, allocate, as_tensor, copy_elements, share
from geruntime.runtime.plan import Plan
from geruntime.tasks.parameters import is_aligned
from geruntime.transfer.batch import to_device


def bind_inputs(arrays: Sequence[Any], device: str) -> list[Tensor]:
    """Return the inputs as dense tensors on `device`."""
    tensors = [as_tensor(array) for array in arrays]
    if device != "cpu" or any(tensor.device != device for tensor in tensors):
        places = {array.device for array in arrays if isinstance(array, Tensor)}
        if len(places) > 1 or not places <= {"cpu", device}:
            raise GeValueError(
                f"the model is on {device}, but got tensors on {' and '.join(sorted(places))}; "
                f"move them with .to({device!r})"
            )
        tensors = to_device(tensors, device)
    return [tensor if is_bindable(tensor) else tensor.to_format("ND").copy() for tensor in tensors]


def is_bindable(tensor: Tensor) -> bool:
    """Tell whether kernels can use a tensor where it is."""
    return tensor.is_dense and is_aligned(tensor)


def _overlap(a: Tensor, b: Tensor) -> bool:
    return a.address < b.address + b.nbytes and b.address < a.address + a.nbytes


class Outputs:
    """Where a run writes its outputs."""

    def __init__(
        self, plan: Plan, inputs: list[Tensor], out: Any, allocator: Allocator | None, device: str
    ) -> None:
        nodes = plan.graph.outputs
        self.given: list[Any] = (
            [None] * len(nodes) if out is None else list(out) if isinstance(out, tuple | list) else [out]
        )
        if len(self.given) != len(nodes):
            raise GeValueError(
                f"out= must hold {len(nodes)} arrays ({', '.join(nodes)}), got {len(self.given)}"
            )
        self.tensors: list[Tensor] = []
        self._late_copies: list[tuple[Tensor, Tensor]] = []
        for (name, node), given in zip(nodes.items(), self.given, strict=True):
            shape = plan.sizes.shape(node.shape)
            target = None if given is None else share(given, f"out= for {name!r}")
            if target is not None:
                if target.shape != shape:
                    raise GeValueError(
                        f"out= for {name!r} has the wrong shape: expected {shape}, got {target.shape}"
                    )
                if target.dtype is not node.dtype or target.device != device:
                    expected, found = f"{node.dtype} on {device}", f"{target.dtype} on {target.device}"
                    raise GeTypeError(
                        f"out= for {name!r} has the wrong type: expected {expected}, got {found}"
                    )
                if target.readonly:
                    raise GeValueError(f"out= for {name!r} is read-only")
                if is_bindable(target) and not any(
                    _overlap(target, other) for other in inputs + self.tensors
                ):
                    self.tensors.append(target)
                    continue
            self.tensors.append(allocate(shape, node.dtype, allocator, device))
            if target is not None:
                self._late_copies.append((target, self.tensors[-1]))

    def finish(self, *, as_numpy: bool) -> list[Any]:
        """Return the results of a run that has succeeded."""
        for target, stand_in in self._late_copies:
            copy_elements(target, stand_in)
        return [
            given if given is not None else to_numpy(tensor) if as_numpy else tensor
            for given, tensor in zip(self.given, self.tensors, strict=True)
        ]


def to_numpy(tensor: Tensor) -> Any:
    """Return a result as NumPy would have: an array, or a scalar if it has no axes."""
    array = tensor.to("cpu").numpy()
    return array if tensor.ndim else array[()]
