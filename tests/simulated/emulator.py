"""The quick way to run kernels: a launch does nothing, and NumPy then writes what it would have.

So all of a launcher runs, with its scratch and its waits, but none of a Triton program.
"""

import functools
import types

import numpy as np

from adaline_xp.data import host
from adaline_xp.data.dataset import Arrays
from adaline_xp.kernels.reference import ReferenceKernel
from adaline_xp.kernels.triton import check, prediction, set_up
from adaline_xp.kernels.triton.engine import Engine
from adaline_xp.rule import statistics
from adaline_xp.rule.gradient import Coding, scores
from tests.simulated import cuda
from tests.simulated.arrays import memory_of


def _overwrite(found, true):
    for array, values in zip(found, true, strict=True):
        if array is not None:
            assert array.shape == np.shape(values)
            getattr(array, "memory", array)[...] = values


def _rows(spec, source, dtype):
    X, y, weight, counter = memory_of((source.X, source.y, source.weight, source.counter))
    y = np.zeros((len(X), spec.m), dtype) if y.base is counter else y
    arrays = Arrays(X, y, weight if spec.weighted else None)
    return host.place(arrays, Coding(spec.m, spec.off), np.dtype(dtype))


def _block(spec, source):
    return _rows(spec, source, float).read(slice(0, source.n_rows))


def _by_columns(reduce):
    """NumPy reduces many short rows ten times sooner if each column lies together."""

    def reduced(a, axis=None, **options):
        narrow = axis == 1 and a.ndim == 2 and a.shape[1] < 8
        return reduce(np.asfortranarray(a) if narrow else a, axis=axis, **options)

    return reduced


@functools.cache
def _quick_on_short_rows(xp):
    own = {name: _by_columns(getattr(xp, name)) for name in ("max", "sum")}
    return types.SimpleNamespace(**vars(xp) | own)


def _plain(engine):
    spec, source = engine.spec, engine.source
    job = engine.job._replace(batch_size=source.batch_size)
    centre = source.centre.memory if spec.centred else None
    kernel = ReferenceKernel(_rows(spec, source, spec.dtype), job, centre)
    kernel.xp = _quick_on_short_rows(kernel.xp)
    return kernel


def value_and_grad(found, engine, W):
    _overwrite(found, _plain(engine).value_and_grad(engine.W.memory))


def run_epochs(found, engine, state, hyper, chunk):
    state, hyper = (type(record)(*map(memory_of, record)) for record in (state, hyper))
    true = _plain(engine).run_epochs(state, hyper, chunk)
    last_scores = None if true.scores is None else true.scores[-engine.source.n_rows :]
    _overwrite((*found.state, *found[1:]), (*true.state, true.costs, last_scores))


def column_statistics(found, gpu, spec, source, shift):
    block = _block(spec, source)
    total, first, second = statistics.feature_moments(np, block, shift)
    weight = np.ones(len(block.X)) if block.weight is None else block.weight
    size = np.abs(block.X, order="F" if spec.n < 8 else "K")
    exponents = np.where(size > 0, np.floor(np.log2(size)), 0)
    ranges = weight @ (size > 0), weight @ exponents, size.max(axis=0)
    _overwrite(found, (np.full(spec.n, total), first, second, *ranges))


def deviations(found, gpu, spec, source, scale):
    block, centre = _block(spec, source), source.centre.memory
    norms = statistics.row_norms(np, block, centre, scale)
    _overwrite(found, (*statistics.absolute_deviations(np, block, centre), norms))


def gram(found, gpu, spec, source, shift):
    _overwrite([found], statistics.gram(np, _block(spec, source), shift))


#: The function of the scores that each `Finish` was traced from.
_finishes = {}


def finish_of(found, function, m, dtype, **options):
    _finishes[found] = functools.partial(function, np, **options)


def remember_weights(found, predictor, gpu, spec, source, W, finish):
    predictor.W = W.copy()


def predict(found, predictor, X):
    z = scores(np, X.memory.astype(predictor.W.dtype), predictor.W)
    _overwrite(found[:1], [_finishes[predictor.finish](z)])
    return found[0], bool(np.isfinite(z[:, 0]).all())


def _follow(owner, name, emulate):
    launcher = getattr(owner, name)

    @functools.wraps(launcher)
    def both(*arguments, **options):
        found = launcher(*arguments, **options)
        with np.errstate(all="ignore"):
            return emulate(found, *arguments, **options) or found

    setattr(owner, name, both)


def install():
    cuda.compile_to(lambda call, grid: None)
    for owner, emulations in (
        (Engine, (value_and_grad, run_epochs)),
        (set_up, (column_statistics, deviations, gram)),
        (prediction, (finish_of,)),
        (check, (finish_of,)),
    ):
        for emulate in emulations:
            _follow(owner, emulate.__name__, emulate)
    _follow(prediction.Predictor, "__init__", remember_weights)
    _follow(prediction.Predictor, "__call__", predict)
