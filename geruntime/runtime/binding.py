"""Fills the zero-copy table of one run: uses the caller's memory where kernels can, and stand-ins where not."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from geruntime.compiler.strides import Strides
from geruntime.core.descriptors import RtTensor, with_data
from geruntime.core.errors import GeTypeError, GeValueError
from geruntime.core.formats import Format
from geruntime.core.memory import Allocator
from geruntime.core.tensor import Tensor, allocate, as_tensor, copy_elements, share
from geruntime.graph.ir import Graph
from geruntime.tasks.parameters import is_aligned
from geruntime.tasks.task_def import ModelTaskDef
from geruntime.transfer import covers
from geruntime.transfer.batch import to_device
from geruntime.transfer.checks import overlap, overlaps_itself


def written_slots(graph: Graph) -> list[int]:
    """Return the positions of the inputs that a run writes into."""
    return [slot for slot, node in enumerate(graph.inputs.values()) if node in graph.updates]


def written_inputs(graph: Graph, feeds: Mapping[str, Any]) -> dict[int, Tensor]:
    """Return by position the feeds that a run writes into, or raise if a write would be lost or ambiguous."""
    targets: dict[int, Tensor] = {}
    names = list(graph.inputs)
    for slot in written_slots(graph):
        name, node = names[slot], graph.inputs[names[slot]]
        what = f"input {name!r}, which the graph writes into,"
        target = share(feeds[name], what)
        if target.dtype is not node.dtype:
            raise GeTypeError(f"{what} has the wrong dtype: expected {node.dtype}, got {target.dtype}")
        if target.readonly:
            raise GeValueError(f"{what} is read-only")
        if overlaps_itself(target):
            raise GeValueError(
                f"{what} overlaps itself: it has shape {target.shape} and strides {target.strides}"
            )
        for other, tensor in targets.items():
            if _overlaps_any(target, [tensor]):
                raise GeValueError(
                    f"inputs {names[other]!r} and {name!r} overlap, and the graph writes into both"
                )
        targets[slot] = target
    return targets


class Inputs:
    """Where a run finds its inputs. Each is the caller's own memory, or else a view of a copy of its cover."""

    def __init__(self, arrays: Sequence[Any], device: str, *, reads_views: bool) -> None:
        """Nothing is copied before `place`. A device that has no kernels does not read views."""
        places = {array.device for array in arrays if isinstance(array, Tensor)}
        if len(places) > 1 or not places <= {"cpu", device}:
            raise GeValueError(
                f"the model is on {device}, but got tensors on {' and '.join(sorted(places))}; "
                f"move them with .to({device!r})"
            )
        self._device, self._reads_views = device, reads_views
        self.are_on_host = places <= {"cpu"}
        self.tensors = [as_tensor(array) for array in arrays]
        self._copied = {slot for slot, tensor in enumerate(self.tensors) if not self._is_usable(tensor)}
        self._late_copies: list[tuple[Tensor, int]] = []

    def write_into(self, targets: Mapping[int, Tensor]) -> None:
        """Let the run write into these inputs. What overlaps one is copied, and so is read whole first."""
        sources = (slot for slot in range(len(self.tensors)) if slot not in targets)
        direct = [target for slot, target in targets.items() if slot not in self._copied]
        self._late_copies = [(target, slot) for slot, target in targets.items() if slot in self._copied]
        self._copied.update(slot for slot in sources if _overlaps_any(self.tensors[slot], direct))

    def protect(self, slots: Iterable[int]) -> None:
        """Let the run write into copies of these inputs."""
        self._copied.update(slots)

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        """The shape of each input."""
        return tuple([tensor.shape for tensor in self.tensors])

    @property
    def strides(self) -> tuple[Strides, ...]:
        """The strides that kernels will find each input with."""
        strides = list(map(covers.element_strides, self.tensors))
        for slot in self._copied:
            strides[slot] = covers.spread_strides(self.tensors[slot]) if self._reads_views else None
        return tuple(strides)

    def place(self) -> list[Tensor]:
        """Make the copies, and return the dense span of memory that each input lies in."""
        if self._copied:
            slots = sorted(self._copied)
            views = [self.tensors[slot] for slot in slots]
            parts = [covers.cover(view) if self._reads_views else view for view in views]
            for slot, view, copy in zip(slots, views, _dense_copies(parts, self._device), strict=True):
                self.tensors[slot] = covers.spread(copy, view) if self._reads_views else copy
            self._copied.clear()
        return list(map(covers.span, self.tensors))

    def finish(self) -> None:
        """Bring the writes of a run that has succeeded to the inputs that it had copies of."""
        for target, slot in self._late_copies:
            copy_elements(target, self.tensors[slot].to(target.device))

    def _is_usable(self, tensor: Tensor) -> bool:
        if tensor.device != self._device or not is_aligned(tensor):
            return False
        return tensor.is_dense or (
            self._reads_views and not tensor.format.blocked and covers.has_whole_strides(tensor)
        )


def _dense_copies(tensors: Sequence[Tensor], device: str) -> list[Tensor]:
    """Return a dense ND copy of each tensor on `device`. Those from the host go there as one batch."""
    plain = [x if x.format is Format.ND else x.to_format("ND") for x in tensors]
    moved = iter(to_device([x for x in plain if x.device != device], device) if device != "cpu" else ())
    return [next(moved) if x.device != device else x.copy() for x in plain]


def _overlaps_any(tensor: Tensor, others: Iterable[Tensor]) -> bool:
    return any(other.device == tensor.device and overlap(tensor, other) for other in others)


def bound(task_def: ModelTaskDef, storages: Sequence[Tensor]) -> list[RtTensor]:
    """Return the RtTensors of a plan's inputs, outputs and variables, over this memory."""
    return [
        with_data(descriptor, storage) for descriptor, storage in zip(task_def.bound, storages, strict=True)
    ]


class Outputs:
    """Where a run writes its outputs."""

    def __init__(
        self, task_def: ModelTaskDef, inputs: list[Tensor], out: Any, allocator: Allocator | None, device: str
    ) -> None:
        nodes = task_def.program.graph.outputs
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
            shape = task_def.sizes.shape(node.shape)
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
                if (
                    target.is_dense
                    and is_aligned(target)
                    and not _overlaps_any(target, inputs + self.tensors)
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
