"""`choose`: which solver and kernel a job gets, and why. It is pure, and reads no data."""

from __future__ import annotations

from typing import Literal, NamedTuple

from adaline_xp.data.dataset import Shape
from adaline_xp.dispatch.gpu import GpuKernel, on_gpu
from adaline_xp.kernels.protocol import Job
from adaline_xp.rule.losses import LEAST_SQUARES, PERCEPTRON

type SolverName = Literal["gradient descent", "least squares", "minimiser"]
#: What the solver trains on: the data, the small table with their Gram matrix, or a float64 copy.
type Table = Literal["data", "factor", "copy"]
type KernelName = (
    GpuKernel
    | Literal[
        "reference",
        "xla",
        "numba gradient",
        "numba batches",
        "numba samples",
        "numba around blas",
        "numba sparse gradient",
        "numba sparse batches",
    ]
)

#: Data of no more elements than this are copied for a Newton-type solver.
SMALL = 1 << 19
#: The most elements in a factor. Its decompositions need a few arrays of that size.
_MOST_FACTOR = 1 << 25
#: Loading Numba and a loop takes about a second. Once loaded, it repays any job but the shortest.
_LOADING_SECONDS, _LEAST_SECONDS = 1.0, 0.003
#: A Newton-type fit must give the same bits whatever ran before it, so it goes by its own size.
_NEWTON_SECONDS, _NEWTON_PASSES = 0.1, 20
#: BLAS may add rows up one by one, so a float32 table has no more. A curvature holds this many.
_MOST_SUMMED_ROWS, _FEW_ROWS = 1 << 16, 8192
_KINKED_ROWS = 1 << 15
#: With more weights than this, BLAS's products are faster than ours.
_MOST_WEIGHTS = 1 << 20
#: A longer batch goes through Python's thread pool, whose hand-over it then repays.
_MOST_BATCH_SECONDS = 0.02
#: Over this many updates, the rounding of float32 weights shows in the costs.
_MANY_UPDATES = 1000
#: What the compiled shuffle saves for each row, once they are so many.
_SHUFFLE_SECONDS, _LEAST_SHUFFLED = 1e-8, 1 << 16


class Plan(NamedTuple):
    kernel: KernelName
    solver: SolverName
    reason: str
    table: Table
    #: A rough time, by which epochs are grouped into steps.
    epoch_seconds: float


class _Speed(NamedTuple):
    """Rough seconds."""

    update: float
    element: float  # to read an element of X
    product: float  # and for each output that it meets
    output: float = 0.0  # for the loss of one score


def _speed(shape: Shape, kernel: KernelName) -> _Speed:
    if kernel.startswith("numba"):
        return _Speed(1e-7, 5e-9, 3e-9) if shape.sparse else _Speed(5e-8, 2e-10, 3e-11, 1e-9)
    if kernel.startswith("triton") or kernel == "block form":
        return _Speed(2e-6, 3e-12, 2e-14)
    if kernel == "xla":
        return _Speed(5e-6, 4e-10, 5e-11) if shape.platform == "xla" else _Speed(2e-5, 3e-12, 1e-13)
    if shape.platform == "cpu":
        return _Speed(3e-4, 2e-9, 6e-10, 1e-8) if shape.sparse else _Speed(6e-5, 6e-10, 4e-11, 1e-8)
    if shape.platform == "cuda":
        return _Speed(2e-3, 1e-10, 2e-11) if shape.sparse else _Speed(5e-4, 5e-12, 1e-13)
    return _Speed(2e-4, 1e-9, 5e-11)


def _epoch_seconds(shape: Shape, job: Job, kernel: KernelName) -> float:
    speed, n_outputs = _speed(shape, kernel), job.n_models * shape.n_outputs
    n_batches = -(-shape.n_rows // job.rows_per_batch(shape.n_rows))
    reading = shape.n_stored * (speed.element + speed.product * n_outputs + shape.travel_seconds)
    latency = 0.02 if shape.remote else speed.update
    return latency * n_batches + reading + shape.n_rows * n_outputs * speed.output


def factor_shape(shape: Shape) -> tuple[int, int]:
    """The rows and columns of the table that has the Gram matrix of [1 X Y]."""
    width = 1 + shape.n_features + shape.n_outputs
    return width if shape.scattered else min(shape.n_rows, width), width


def _factor_seconds(shape: Shape) -> float:
    """On a CPU."""
    p = factor_shape(shape)[1]
    return (shape.n_rows + 20 * p) * p * (1.5 + 0.015 * p) * 1e-9


def compiles_gram(shape: Shape, loaded: bool) -> bool:
    """Whether a factor repays compiling. Numba may be `loaded` for the fit anyway."""
    local = shape.platform == "cpu" and not (shape.sparse or shape.scattered)
    return local and (loaded or _factor_seconds(shape) >= _NEWTON_SECONDS)


def _worth_factoring(shape: Shape, n_epochs: int) -> bool:
    N, p = shape.n_rows, factor_shape(shape)[1]
    if p * p > _MOST_FACTOR or 4 * p > N:
        return False
    if shape.scattered:  # An epoch also costs a round trip.
        return n_epochs > 2
    # Its cost, in epochs of the fused rule. The ratios hold on CPUs and on GPUs.
    building = _factor_seconds(shape) * 1e9
    passes = building / (max(shape.n_stored, N) * (0.2 + 0.03 * shape.n_outputs))
    return shape.n_stored > 1 << 17 and n_epochs * (1 - p / N) > 1.5 * passes


def _can_whiten(shape: Shape, penalised: bool) -> bool:
    height, p = factor_shape(shape)
    height += p * penalised
    work = max(shape.n_rows, height) * p * min(height, p)
    return height * p <= _MOST_FACTOR and work <= max(4e9, 8000 * shape.n_stored)


def _solver(shape: Shape, job: Job) -> tuple[SolverName, Table]:
    terms, full = job.update, job.rows_per_batch(shape.n_rows) == shape.n_rows
    if terms is None or not full or job.records:
        return "gradient descent", "data"
    linear, shortcuts = job.loss is LEAST_SQUARES, job.algorithm != "plain"
    if not job.automatic or job.loss is PERCEPTRON:
        factors = linear and shortcuts and _worth_factoring(shape, job.n_epochs)
        return "gradient descent", "factor" if factors else "data"
    small = not shape.scattered and shape.n_rows * (shape.n_features + shape.n_outputs) <= SMALL
    table: Table = "copy" if small and job.algorithm != "fused" else "data"
    if linear and not (terms.l1 or job.chooses_strength) and _can_whiten(shape, terms.l2):
        return "least squares", "factor" if shortcuts else table
    # A CPU multiplies float32 rows as they are, which takes under half the time.
    n_epochs = 300 if (shape.dtype, shape.platform) == ("float32", "cpu") else 100
    if linear and shortcuts and not small and _worth_factoring(shape, n_epochs):
        table = "factor"
    return "minimiser", table


def _numba(shape: Shape, job: Job) -> KernelName | None:
    size, n_weights = (
        job.rows_per_batch(shape.n_rows),
        job.n_models * shape.n_outputs * shape.n_features,
    )
    loops = job.update is not None
    if shape.sparse:
        if job.predicts or (size < shape.n_rows and not loops):
            return None
        return "numba sparse batches" if size < shape.n_rows else "numba sparse gradient"
    if n_weights > _MOST_WEIGHTS and size > 64:
        return None if job.predicts else "numba around blas"
    batch_seconds = _epoch_seconds(shape, job, "numba batches") * size / shape.n_rows
    if loops and size == 1:
        return "numba samples"
    if job.records:
        return None
    return "numba batches" if loops and batch_seconds <= _MOST_BATCH_SECONDS else "numba gradient"


def _on_cpu(shape: Shape, job: Job, newton: bool, spent: float) -> tuple[KernelName, str]:
    if (kernel := _numba(shape, job)) is None:
        return "reference", "BLAS or SciPy does this as fast"
    seconds = job.n_epochs * _epoch_seconds(shape, job, "reference")
    if job.algorithm == "fused":
        return kernel, 'algorithm="fused"'
    if newton:
        # SciPy's products make and transpose whole copies of the weights.
        seconds += shape.sparse * job.n_epochs * shape.n_features * shape.n_outputs * 1e-8
        repays = seconds >= _NEWTON_SECONDS or (shape.sparse and job.kinked)
    else:
        many_updates = shape.n_rows >= 16 * job.rows_per_batch(shape.n_rows)
        repays = spent + seconds >= _LOADING_SECONDS and (many_updates or seconds > _LEAST_SECONDS)
    return (kernel, "the work repays compiling") if repays else ("reference", "too little work")


def multiplies_directly(shape: Shape, job: Job, plan: Plan) -> bool:
    """Whether the minimiser should hold all rows as a table, and leave its passes to BLAS or SciPy.

    With one output they are as quick as a kernel's, and few rows are all in a curvature anyway.
    """
    local = shape.platform == "cpu" and not shape.scattered and job.algorithm == "auto"
    if not local or plan.solver != "minimiser" or plan.table != "data":
        return False
    if plan.kernel == "reference":
        return shape.n_rows <= _MOST_SUMMED_ROWS and not (shape.sparse and shape.n_outputs > 1)
    if shape.sparse:  # A working set needs a copy by columns anyway.
        few = shape.n_rows <= _MOST_SUMMED_ROWS and shape.n_stored <= _MOST_FACTOR
        return job.kinked and shape.n_outputs == 1 and few
    return shape.n_outputs == 1 and shape.n_rows <= (_KINKED_ROWS if job.kinked else _FEW_ROWS)


def set_up_algorithm(job: Job, plan: Plan) -> str:
    """The set-up is compiled if the fit loads Numba anyway."""
    loads = plan.kernel.startswith("numba") or (plan.kernel == "reference" and job.kinked)
    return "fused" if loads and job.algorithm == "auto" and plan.table == "data" else job.algorithm


def rounding_adds_up(shape: Shape, job: Job, plan: Plan) -> bool:
    """Whether batches make so many updates that the weights need float64, whatever X is."""
    n_updates = job.n_epochs * -(-shape.n_rows // job.rows_per_batch(shape.n_rows))
    # The block form rounds once for a block of updates.
    return bool(job.batch_size) and n_updates > _MANY_UPDATES and plan.kernel != "block form"


def shuffle_seconds(shape: Shape, job: Job) -> float:
    """What the compiled shuffle would save."""
    gains = job.shuffled and job.algorithm != "plain" and shape.n_rows >= _LEAST_SHUFFLED
    return gains * shape.n_rows * job.n_epochs * _SHUFFLE_SECONDS


def compiles_shuffle(shape: Shape, job: Job, spent: float) -> bool:
    """`spent` is the sum of `shuffle_seconds` in this process, with those of this job."""
    return shuffle_seconds(shape, job) > 0 and spent >= _LOADING_SECONDS


def plain_kernel(shape: Shape) -> KernelName:
    return "xla" if shape.jitted else "reference"


def kernel_job(shape: Shape, job: Job, solver: SolverName) -> Job:
    """The job as its kernel sees it. Some solvers make the updates themselves."""
    if solver != "gradient descent":
        return job._replace(update=None, n_epochs=_NEWTON_PASSES, n_models=1, wide_weights=True)
    full = job.rows_per_batch(shape.n_rows) == shape.n_rows
    return job._replace(update=None) if shape.remote or (job.watched and full) else job


def _shape_of(table: Table, shape: Shape) -> Shape:
    if table == "data":
        return shape
    n_rows = factor_shape(shape)[0] if table == "factor" else shape.n_rows
    platform = "cpu" if shape.remote else shape.platform
    n, jitted = shape.n_features, shape.jitted and not shape.remote
    return Shape(n_rows, n, shape.n_outputs, "float64", platform, n_rows * n, jitted=jitted)


def choose(shape: Shape, job: Job, spent: float = 0.0) -> Plan:
    """`spent` is the time that like jobs have had on the plain rule in this process.

    It is infinite once their loop has been compiled.
    """
    solver, table = _solver(shape, job)
    shape, newton = _shape_of(table, shape), solver != "gradient descent"
    job = kernel_job(shape, job, solver)
    kernel: KernelName | None = None
    if job.algorithm == "plain":
        reason = 'algorithm="plain"'
    elif newton and table != "data":
        reason = "the table is small"
    elif shape.platform == "cpu":
        kernel, reason = _on_cpu(shape, job, newton, spent)
    elif shape.platform == "cuda":
        kernel, reason = on_gpu(shape, job)
    else:
        reason = "the library runs the rule itself"
    kernel = kernel or plain_kernel(shape)
    return Plan(kernel, solver, reason, table, _epoch_seconds(shape, job, kernel))
