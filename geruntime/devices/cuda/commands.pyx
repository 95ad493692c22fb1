"""A list of calls of the driver and of cuBLAS: recorded once, and replayed on new addresses without the GIL.

A CUDA graph would do the same, but takes cuBLAS only by capture, which fixes its addresses, and which fails both
threads if another one synchronizes the device meanwhile.
"""

cimport cython
from libc.stdint cimport int64_t

from array import array

from geruntime.devices.cuda import cublas, driver

ctypedef void *Handle
ctypedef int (*LaunchKernel)(
    Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void **, void **
) noexcept nogil
ctypedef int (*EventRecord)(Handle, Handle) noexcept nogil
ctypedef int (*StreamWaitEvent)(Handle, Handle, unsigned) noexcept nogil
ctypedef int (*GemmStridedBatched)(
    Handle, int, int, int, int, int, const void *, int64_t, int, int, int64_t, int64_t, int, int, int64_t,
    const void *, int64_t, int, int, int64_t, int, int, int
) noexcept nogil

cdef enum Call:
    LAUNCH, RECORD, WAIT, MULTIPLY

cdef dict DRIVER_FUNCTIONS = {LAUNCH: "cuLaunchKernel", RECORD: "cuEventRecord", WAIT: "cuStreamWaitEvent"}

cdef struct Grid:
    unsigned blocks, threads, shared_bytes

cdef struct Matrix:
    int is_transposed, leading
    int64_t batch_stride

cdef struct Product:
    int rows, columns, k, batch, data_type, compute_type
    Matrix left, right, result

cdef struct Command:
    Call call
    void *function
    Handle subject  # a kernel, an event, or a handle of cuBLAS
    int stream
    Py_ssize_t first_word
    Grid grid
    Product product

cdef struct Relocation:
    Py_ssize_t word, base

cdef int R_64F = cublas.R_64F, GEMM_DEFAULT = -1


@cython.final
cdef class CommandList:
    """Streams go by their position in what `replay` is given, and addresses are a position and an offset."""

    cdef bytearray _commands, _relocations
    cdef object _words  # the arguments that lie in memory, in which an address is only its offset

    def __cinit__(self):
        self._commands, self._relocations, self._words = bytearray(), bytearray(), array("q")

    def launch(self, int stream, size_t function, tuple grid not None, pointers, words):
        """Append a kernel, whose one argument is these addresses and then these numbers.

        `grid` gives its blocks, and the threads and the bytes of shared memory of each.
        """
        cdef Command command = self._begin(LAUNCH, function, stream, pointers)
        command.grid = Grid(grid[0], grid[1], grid[2])
        self._words.extend(words)
        self._append(command)

    def multiply(self, int stream, handle, gemm, pointers, *, bint tf32):
        """Append one batched product, given where its three matrices begin. `handle` belongs to `stream`."""
        cdef Command command = self._begin(MULTIPLY, handle.address, stream, pointers)
        cdef Product *product = &command.product
        command.function = <void *><size_t>handle.gemm
        product.rows, product.columns, product.k, product.batch = gemm.rows, gemm.columns, gemm.k, gemm.batch
        product.data_type, product.compute_type = cublas.types_for(gemm.dtype, tf32=tf32)
        describe(&product.left, gemm.matrices[0])
        describe(&product.right, gemm.matrices[1])
        describe(&product.result, gemm.matrices[2])
        self._append(command)

    def record(self, int stream, event):
        """Append the record of an event."""
        self._append(self._begin(RECORD, int(event.handle), stream, ()))

    def wait(self, int stream, event):
        """Append a wait for an event."""
        self._append(self._begin(WAIT, int(event.handle), stream, ()))

    cdef Command _begin(self, Call call, size_t subject, int stream, pointers) except *:
        cdef Command command
        cdef Relocation relocation
        command.call, command.subject, command.stream = call, <Handle>subject, stream
        command.first_word = len(self._words)
        command.function = NULL if call == MULTIPLY else <void *><size_t>driver.entry_point(DRIVER_FUNCTIONS[call])
        for base, offset in pointers:
            if base is not None:
                relocation = Relocation(len(self._words), base)
                self._relocations += (<char *>&relocation)[:sizeof(relocation)]
            self._words.append(offset)
        return command

    cdef _append(self, Command command):
        self._commands += (<char *>&command)[:sizeof(command)]

    def replay(self, list streams not None, list bases not None):
        """Queue every call, in the current context. Several threads may do so at once."""
        cdef const Command *commands = <const Command *><char *>self._commands
        cdef const Relocation *relocations = <const Relocation *><char *>self._relocations
        cdef Py_ssize_t count = len(self._commands) // sizeof(Command), done = 0, retried = -1, number
        cdef Py_ssize_t first_stream = len(self._words)
        cdef int64_t[::1] words = self._words + array("q", streams)
        for number in range(len(self._relocations) // <Py_ssize_t>sizeof(Relocation)):
            words[relocations[number].word] += <int64_t>bases[relocations[number].base]
        cdef const int64_t *start = &words[0]
        cdef int status = 0
        while True:
            with nogil:
                while done < count:
                    status = queue(commands + done, start, start + first_stream)
                    if status:
                        break
                    done += 1
            if not status:
                return
            if retried == done:
                raise failure(commands[done].call, status)
            retried = done
            driver.make_room()  # A kernel is loaded when it first runs, and cuBLAS does not say why that fails.


cdef describe(Matrix *described, matrix):
    described[0] = Matrix(matrix.is_transposed, matrix.leading, matrix.batch_stride)


cdef object failure(Call call, int status):
    if call == MULTIPLY:
        return cublas.failure(cublas.GEMM, status)
    return driver.failure(DRIVER_FUNCTIONS[call], driver.api.CUresult(status))


cdef int queue(const Command *command, const int64_t *words, const int64_t *streams) noexcept nogil:
    cdef Handle stream = <Handle>streams[command.stream]
    cdef void *argument = <void *>(words + command.first_word)
    if command.call == RECORD:
        return (<EventRecord>command.function)(command.subject, stream)
    if command.call == WAIT:
        return (<StreamWaitEvent>command.function)(stream, command.subject, 0)
    if command.call == MULTIPLY:
        return queue_product(command, words + command.first_word)
    cdef Grid grid = command.grid
    return (<LaunchKernel>command.function)(
        command.subject, grid.blocks, 1, 1, grid.threads, 1, 1, grid.shared_bytes, stream, &argument, NULL
    )


cdef int queue_product(const Command *command, const int64_t *addresses) noexcept nogil:
    cdef Product p = command.product
    cdef float narrow_one = 1
    cdef double wide_one = 1, zero = 0  # whose bytes are a float's zero too
    cdef const void *one = <void *>&wide_one if p.data_type == R_64F else <void *>&narrow_one
    # cuBLAS reads columns, so it sees each matrix transposed, and is asked for right @ left.
    return (<GemmStridedBatched>command.function)(
        command.subject, p.right.is_transposed, p.left.is_transposed, p.columns, p.rows, p.k, one,
        addresses[1], p.data_type, p.right.leading, p.right.batch_stride,
        addresses[0], p.data_type, p.left.leading, p.left.batch_stride, &zero,
        addresses[2], p.data_type, p.result.leading, p.result.batch_stride,
        p.batch, p.compute_type, GEMM_DEFAULT,
    )
