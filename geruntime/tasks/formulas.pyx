"""Dimensions as one straight-line program over 64-bit integers, so that a call can evaluate them without Python."""

cimport cython
from cpython.array cimport array
from libc.stdint cimport INT64_MIN

from geruntime.graph.dims import atoms_in


cdef extern from * nogil:
    bint __builtin_add_overflow(int64_t a, int64_t b, int64_t *total)
    bint __builtin_mul_overflow(int64_t a, int64_t b, int64_t *product)


@cython.final
cdef class Formulas:
    """The first slots hold the symbols, in the order of `labels`."""

    def __init__(self, labels):
        self.labels, self._slots, self._steps = tuple(labels), {}, array("q")
        for position in range(len(self.labels)):
            self._step(SYMBOL, position, 0)

    cpdef int slot(self, dim) except -1:
        """Return the slot that will hold a dimension. A number in it that needs over 64 bits is an OverflowError."""
        if isinstance(dim, int):
            return self._step(NUMBER, dim, 0)
        if dim in self._slots:
            return self._slots[dim]
        for atom in atoms_in(dim, self._slots):
            if atom.kind == "symbol":
                slot = self.labels.index(atom.key)
            else:
                slot, *others = [self.slot(argument) for argument in atom.arguments]
                operation = {"positive": POSITIVE, "quotient": QUOTIENT, "broadcast": BROADCAST}[atom.kind]
                for other in others or [slot]:
                    slot = self._step(operation, slot, other)
            self._slots[atom] = slot
        total = self.slot(0)
        for factors, scale in dim.terms:
            term = self.slot(scale)
            for atom in factors:
                term = self._step(MULTIPLY, term, self._slots[atom])
            total = self._step(ADD, total, term)
        return self._slots.setdefault(dim, total)

    cdef int _step(self, Operation operation, a, b) except -1:
        step = (operation, a, b)
        if step not in self._slots:
            self._steps += array("q", step)
            self._slots[step] = self.count
            self.count += 1
        return self._slots[step]

    cdef bint evaluate(self, int64_t *slots) noexcept:
        """Fill in the slots after the symbols, and tell whether each fits in 64 bits."""
        cdef const Step *steps = <const Step *>(<array>self._steps).data.as_voidptr
        cdef Step step
        cdef int64_t a, b
        cdef int number
        for number in range(len(self.labels), self.count):
            step = steps[number]
            if step.operation == NUMBER:
                slots[number] = step.a
                continue
            a, b = slots[step.a], slots[step.b]
            if step.operation == ADD:
                if __builtin_add_overflow(a, b, slots + number):
                    return False
            elif step.operation == MULTIPLY:
                if __builtin_mul_overflow(a, b, slots + number):
                    return False
            elif step.operation == POSITIVE:
                slots[number] = max(a, 0)
            elif step.operation == BROADCAST:
                slots[number] = b if a == 1 else a if b == 1 else max(a, b)
            elif a == INT64_MIN:
                return False
            else:
                slots[number] = a // b - (a % b != 0 and (a < 0) != (b < 0)) if b else 0
        return True
