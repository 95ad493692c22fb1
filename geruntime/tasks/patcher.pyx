"""Makes the task list of a bucket's sizes from that of its first, by patching extents, offsets and unit counts."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

from geruntime.core.descriptors cimport RtTensor
from geruntime.core.pool cimport thread_count
from geruntime.tasks.formulas cimport Formulas
from geruntime.tasks.task_def cimport GE_COPY, GE_KERNEL, GE_NEST, ModelTaskDef, ge_task, new_table, tiling_values

from geruntime.graph.dims import Sizes, label_of

cnp.import_array()

# Sizes that come this often, with fewer others than this between, are worth a plan of their own.
cdef int MAX_REPEATS = 8

ctypedef enum Target:
    COUNT, OFFSET, TILING

# Entry `index` of a task list's rows, operands or tiling data becomes `base` plus a slot.
ctypedef struct Patch:
    Target target
    int index, slot
    int64_t base

ctypedef struct Limit:
    int slot
    int64_t low, high


@cython.final
cdef class Patcher:
    """The task lists for all the sizes that keep within some limits."""

    cdef ModelTaskDef _first
    cdef Formulas _formulas
    cdef Patch *_patches
    cdef Limit *_limits
    cdef int _patch_count, _limit_count
    cdef list _tables, _shapes, _kinds, _symbol_places
    cdef dict _retiled_rows, _repeats
    cdef object _retile, _new_executor
    cdef readonly ModelTaskDef latest

    def __init__(self, ModelTaskDef first not None, *, varies, limits, retiled, retile, new_executor):
        """`varies` tells whether a dimension changes, and `limits` lists dimensions with their least and greatest.

        The loop IRs in `retiled` get their tilings from `retile(ir, sizes)`, which may decline with None.
        """
        self._first = self.latest = first
        self._retile, self._new_executor = retile, new_executor
        self._formulas, self._tables, self._repeats = Formulas(first.sizes.values), [], {}
        self._retiled_rows = {ir: [] for ir in retiled}
        patches = [patch for patch in self._list_patches() if varies(patch[2])]
        self._patches = <Patch *>new_table(self._tables, len(patches), sizeof(Patch))
        for target, index, dim, base in patches:
            self._patches[self._patch_count] = Patch(target, index, self._formulas.slot(dim), base)
            self._patch_count += 1
        self._limits = <Limit *>new_table(self._tables, len(limits), sizeof(Limit))
        for dim, low, high in limits:
            self._limits[self._limit_count] = Limit(self._formulas.slot(dim), low, high)
            self._limit_count += 1

        program, slot = first.program, (<object>self._formulas).slot
        # Dense tensors of one type and shape share a descriptor, as all the layers of a cache do.
        kinds, self._shapes, self._kinds = {}, [], []
        for descriptor, x in zip(first.bound, program.inputs + program.outputs + program.variables):
            kind = (x.node.dtype, x.node.shape) if x.strides is None else x
            self._kinds.append(kinds.setdefault(kind, len(kinds)))
            if len(kinds) > len(self._shapes):
                span = None if x.strides is None else slot(x.nbytes // x.node.dtype.itemsize)
                self._shapes.append((descriptor, tuple(map(slot, x.node.shape)), span))
        places = {
            label_of(dim): (position, axis)
            for position, buffer in enumerate(program.inputs)
            for axis, dim in enumerate(buffer.node.shape)
        }
        self._symbol_places = [places.get(label) for label in self._formulas.labels]

    cdef list _list_patches(self):
        """Return the table, the index, the dimension and the base of each number in the task list that has one."""
        cdef ModelTaskDef first = self._first
        cdef const ge_task *row
        cdef list patches = []
        cdef dict units = {}
        cdef set fields = set()  # where some tiling data begins, and what it lists
        cdef int number, at
        for number in range(first.row_count):
            row = first.rows + number
            if not row.operand_count:
                continue
            instruction, tiling = first.program.instructions[row.instruction], first.tilings[row.instruction]
            for at, operand in enumerate(instruction.operands, row.first_operand):
                if not isinstance(operand.offset, int):
                    base = first.operands[at].offset - first.sizes(operand.offset)
                    patches.append((OFFSET, at, operand.offset, base))
            if row.type == GE_COPY:
                patches.append((COUNT, number, instruction.reads[0].nbytes, 0))
            elif row.type == GE_NEST:
                fields.add((row.first_tiling, first.nests[instruction].sizes))
            elif row.type == GE_KERNEL and tiling is None:  # a prebuilt one
                patches.append((COUNT, number, instruction.units, 0))
                fields.add((row.first_tiling, instruction.tiling_data))
            elif row.type == GE_KERNEL and instruction.ir in self._retiled_rows:
                self._retiled_rows[instruction.ir].append(number)
            elif row.type == GE_KERNEL:
                if tiling not in units:
                    units[tiling] = tiling.units_formula()
                patches.append((COUNT, number, units[tiling], 0))
                fields.add((row.first_tiling + 2, first.sources[instruction.ir].fields[tiling.key]))
        for start, own in fields:
            patches += [(TILING, at, x, 0) for at, x in enumerate(own, start) if not isinstance(x, str)]
        return patches

    def patched(self, sizes):
        """Return the task list for these sizes, or None if they are outside the limits."""
        cdef list scratch = []
        cdef int64_t *slots = <int64_t *>new_table(scratch, self._formulas.count, sizeof(int64_t))
        cdef int at
        for at, label in enumerate(self._formulas.labels):
            slots[at] = sizes.values[label]
        return self._patched(slots, sizes) if self._admits(slots) else None

    def is_worn(self, sizes):
        """Count a call, and tell whether its sizes have come so often of late that they should have their own plan."""
        return self._is_worn(tuple(sizes.values.values()))

    def call(self, tuple arguments not None):
        """Do what `Executor.call` does, for dense arrays of any sizes that are within the limits and not worn."""
        if len(arguments) != len(self._first.program.inputs) or self._first.threads != thread_count():
            return None
        cdef list scratch = []
        cdef int64_t *slots = <int64_t *>new_table(scratch, self._formulas.count, sizeof(int64_t))
        cdef int at, position, axis
        for at, place in enumerate(self._symbol_places):
            if place is None:  # a stride
                return None
            position, axis = place
            array = arguments[position]
            if not cnp.PyArray_CheckExact(array) or cnp.PyArray_NDIM(array) <= axis:
                return None
            slots[at] = cnp.PyArray_DIM(array, axis)
        if not self._admits(slots):
            return None
        values = tuple([slots[at] for at in range(len(self._symbol_places))])
        if self._is_worn(values):
            return None
        task_def = self._patched(slots, Sizes(dict(zip(self._formulas.labels, values))))
        return None if task_def is None else self._new_executor(task_def).call(arguments)

    cdef bint _is_worn(self, tuple values) except -1:
        cdef int repeats = self._repeats.get(values, 0)
        if not repeats and len(self._repeats) >= MAX_REPEATS:
            self._repeats.clear()
        self._repeats[values] = min(repeats + 1, MAX_REPEATS)
        return repeats == MAX_REPEATS

    cdef bint _admits(self, int64_t *slots) noexcept:
        cdef Limit limit
        if not self._formulas.evaluate(slots):
            return False
        for limit in self._limits[:self._limit_count]:
            if not limit.low <= slots[limit.slot] <= limit.high:
                return False
        return True

    cdef ModelTaskDef _patched(self, const int64_t *slots, sizes):
        cdef ModelTaskDef made = self._first.copy()
        cdef Patch patch
        made.sizes = sizes
        if self._retiled_rows and not self._tile_again(made):
            return None
        for patch in self._patches[:self._patch_count]:
            if patch.target == COUNT:
                made.rows[patch.index].count = patch.base + slots[patch.slot]
            elif patch.target == OFFSET:
                made.operands[patch.index].offset = patch.base + slots[patch.slot]
            else:
                made.tiling_data[patch.index] = patch.base + slots[patch.slot]
        cdef RtTensor tensor
        cdef list tensors = []
        for first, shape, span in self._shapes:
            tensor = (<RtTensor>first).convert(RtTensor, False, False)
            tensor.shape = tuple([slots[<int>slot] for slot in <tuple>shape])
            tensor.storage_shape = tensor.shape if span is None else (slots[<int>span],)
            tensors.append(tensor)
        made.bound = [tensors[<int>kind] for kind in self._kinds]
        self.latest = made
        return made

    cdef bint _tile_again(self, ModelTaskDef made) except -1:
        cdef ge_task *row
        cdef int number, at
        made.tilings = made.tilings.copy()
        for ir, numbers in self._retiled_rows.items():
            tiling = self._retile(ir, made.sizes)
            if tiling is None:
                return False
            made.tile_bytes = max(made.tile_bytes, <int64_t>tiling.tile_bytes)
            values = tiling_values(made.sources[ir], tiling, made.sizes)
            units, is_parallel = tiling.units, tiling.is_parallel
            for number in numbers:
                row = made.rows + number
                row.count, row.is_parallel, made.tilings[row.instruction] = units, is_parallel, tiling
                for at, value in enumerate(values, row.first_tiling + 2):
                    made.tiling_data[at] = value
        return True
