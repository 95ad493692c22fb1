"""The copy operator, in one call or in two phases as aclnnInplaceCopy has it."""

cimport cython
from libc.stdint cimport int64_t

import warnings

from geruntime.core.sealing cimport seal
from geruntime.core.tensor cimport Tensor, allocate, share
from geruntime.transfer.checks cimport checked_operands, overlap
from geruntime.transfer.route cimport Route, copy_apart

from geruntime.core.device import check_stream, get_device
from geruntime.core.errors import GeTypeError, GeValueError
from geruntime.core.formats import Format
from geruntime.core.hooks import hook
from geruntime.transfer.explain import describe
from geruntime.transfer.layouts import layout_of


def copy(dst, src, *, bint saturate=False, stream=None):
    """Copy `src` into `dst`, casting and broadcasting it, as if all of it were read first.

    Each may be a Tensor, a NumPy array or anything else that `geruntime.tensor` shares, with any strides and
    up to 8 axes. With `saturate`, overflow and infinity give the largest finite value of a float `dst`.
    A refused call writes nothing.
    """
    cdef Tensor to, source
    to, source = checked_operands(dst, src)
    if stream is not None:
        check_stream(stream, work_device(to, source))
    warn_of_fractals(to)
    copy_checked(to, source, saturate, stream)


def assign(dst, src, *, bint saturate=False):
    """Copy for geruntime's own use, where a FRACTAL_NZ destination is intended."""
    cdef Tensor to, source
    to, source = checked_operands(dst, src)
    copy_checked(to, source, saturate, None)


def plan_copy(dst, src, *, bint saturate=False):
    """Check and plan `copy(dst, src)`, and return a plan that can run many times. Nothing is written."""
    cdef CopyPlan plan = CopyPlan.__new__(CopyPlan)
    plan.dst, plan.src = checked_operands(dst, src)
    warn_of_fractals(plan.dst)
    plan.prepare(saturate)
    return plan


@cython.final
cdef class CopyPlan:
    """A checked and planned copy. Printing it shows the kernel that it chose, and why."""

    cdef Tensor dst, src
    cdef bint saturate
    cdef object dst_layout, src_layout
    cdef Route direct  # None if a device is involved
    cdef Detour detour  # None unless the planned tensors overlap

    def __init__(self, *args, **options):
        raise GeTypeError("make a plan with geruntime.plan_copy")

    cdef int prepare(self, bint saturate) except -1:
        self.saturate = saturate
        self.dst_layout, self.src_layout = layout_of(self.dst), layout_of(self.src)
        if self.dst.block.on_host and self.src.block.on_host:
            self.direct = Route(self.dst_layout, self.src_layout, saturate=saturate)
            if overlap(self.dst, self.src) and not changes_nothing(self.dst, self.src, saturate):
                self.detour = Detour(self.dst_layout, self.src_layout, saturate)
        return 0

    @property
    def workspace_size(self):
        """The bytes of scratch memory that a run on the planned tensors needs: 0 unless they overlap."""
        return 0 if self.detour is None else self.detour.size

    def run(self, dst=None, src=None, *, workspace=None, stream=None):
        """Make the copy, on the planned tensors or on others with the same shape, strides, dtype and format.

        `workspace` is a dense, writable array of `workspace_size` bytes or more. Without one, or if other
        tensors need more than it has, the memory comes from the allocator.
        """
        cdef Tensor to = self.dst, source = self.src
        cdef bint planned = dst is None and src is None
        if not planned:
            to, source = checked_operands(to if dst is None else dst, source if src is None else src)
            check_replacement(to, self.dst, self.dst_layout, "dst")
            check_replacement(source, self.src, self.src_layout, "src")
        if stream is not None:
            check_stream(stream, work_device(to, source))
        cdef Tensor scratch = None if workspace is None else self.checked_workspace(workspace, to, source)

        if self.direct is None:
            copy_with_device(to, source, self.saturate, stream)
        elif changes_nothing(to, source, self.saturate):
            return
        elif (self.detour is not None) if planned else overlap(to, source):
            detour = self.detour or Detour(self.dst_layout, self.src_layout, self.saturate)
            (<Detour>detour).run(to, source, scratch)
        else:
            self.direct.run(to.data, source.data)

    cdef Tensor checked_workspace(self, workspace, Tensor dst, Tensor src):
        cdef Tensor scratch = share(workspace, "workspace")
        if scratch.readonly or not scratch.dense() or scratch.block.device != dst.block.device:
            raise GeValueError(f"the workspace must be dense, writable and on {dst.block.device}")
        if scratch.nbytes < self.workspace_size:
            raise GeValueError(
                f"the workspace has {scratch.nbytes} bytes, and the plan needs {self.workspace_size}"
            )
        if overlap(scratch, dst) or overlap(scratch, src):
            raise GeValueError("the workspace overlaps dst or src")
        return scratch

    def __repr__(self):
        title = f"copy {label(self.src)} -> {label(self.dst)}{', saturating' if self.saturate else ''}"
        return "\n  ".join([title, *self.steps()])

    def _repr_html_(self):
        render = hook("copy_plan_html")
        return str(render(self.dst, self.src, self.steps(), self.workspace_size, self.saturate))

    cdef list steps(self):
        if self.direct is None:
            return [f"device copy: {work_device(self.dst, self.src)} chooses the kernel"]
        if self.dst.element_count() == 0:
            return ["nothing to do: the tensors are empty"]
        if changes_nothing(self.dst, self.src, self.saturate):
            return ["nothing to do: both sides are the same elements"]
        cdef list steps = []
        route = self.direct
        if self.detour is not None:
            steps.append(f"overlap: the source is first saved in a workspace of {self.detour.size} bytes")
            route = self.detour.onward
        return steps + [line for walk in route.summaries() for line in describe(walk)]


seal(CopyPlan)


@cython.final
@cython.internal
cdef class Detour:
    """A copy by way of a workspace, for tensors that overlap."""

    cdef int64_t size
    cdef Route inward, onward

    def __cinit__(self, dst_layout, src_layout, bint saturate):
        saved, self.size = src_layout.packed()
        self.inward = Route(saved, src_layout, saturate=False)
        self.onward = Route(dst_layout, saved, saturate=saturate)

    cdef int run(self, Tensor dst, Tensor src, Tensor workspace) except -1:
        if workspace is None or workspace.nbytes < self.size:
            workspace = allocate(self.size, "uint8")
        self.inward.run(workspace.data, src.data)
        self.onward.run(dst.data, workspace.data)
        return 0


cdef int copy_checked(Tensor dst, Tensor src, bint saturate, stream) except -1:
    if not (dst.block.on_host and src.block.on_host):
        copy_with_device(dst, src, saturate, stream)
    elif changes_nothing(dst, src, saturate):
        pass
    elif overlap(dst, src):
        Detour(layout_of(dst), layout_of(src), saturate).run(dst, src, None)
    else:
        copy_apart(dst, src, saturate)
    return 0


cdef int copy_with_device(Tensor dst, Tensor src, bint saturate, stream) except -1:
    """Bring `src` to where `dst` is, and copy there. A device only has to cast tensors that lie apart."""
    if dst.element_count() == 0:
        return 0
    if src.block.device != dst.block.device or overlap(dst, src):
        if stream is not None:
            stream.synchronize()
        src = src.copy() if src.block.device == dst.block.device else src.to(dst.block.device)
    if dst.block.on_host:
        return copy_apart(dst, src, saturate)
    get_device(dst.block.device).copy_strided(dst, src, stream, saturate)
    if stream is not None:
        stream.hold(dst, src)
    return 0


cdef bint changes_nothing(Tensor dst, Tensor src, bint saturate) except -1:
    return dst.data == src.data and not saturate and layout_of(dst) == layout_of(src)


cdef str work_device(Tensor dst, Tensor src):
    return src.block.device if dst.block.on_host else dst.block.device


cdef int warn_of_fractals(Tensor dst) except -1:
    if dst.blocked and dst.format is Format.FRACTAL_NZ:
        warnings.warn(
            "dst is FRACTAL_NZ, so it is filled by origin index and not in storage order; "
            "use to_format for that, or copy into dst.storage() for the stored elements"
        )
    return 0


cdef int check_replacement(Tensor tensor, Tensor planned, planned_layout, str name) except -1:
    if tensor is not planned and (layout_of(tensor), tensor.device) != (planned_layout, planned.device):
        raise GeValueError(
            f"{name} is {label(tensor)} with strides {tensor.strides}, "
            f"but the plan is for {label(planned)} with strides {planned.strides}"
        )
    return 0


cdef str label(Tensor tensor):
    text = f"{tensor.dtype}{list(tensor.shape)}"
    if tensor.format is not Format.ND:
        text += f" {tensor.format}"
    return text if tensor.block.on_host else f"{text} on {tensor.device}"
