"""What goes wrong around a fit, in the compiler, the process or another library, spares the fit."""

import errno
import signal
import sys
import types

import numpy as np
import pytest

from adaline_xp import AdalineClassifier, BackendError, KernelWarning, LMSFilter, sweep
from adaline_xp.dispatch import loading
from tests.processes import run_python
from tests.reference import assert_follows_the_rule, clouds

X, y = clouds(40, 3, 3)


def increment(cells):
    cells[0] += 1


@pytest.fixture
def cache_hits(tmp_path, monkeypatch):
    """Compiles and runs a loop as a new process would, and says whether it came from the disk."""
    from adaline_xp.kernels.numba import compiler

    def run():
        loop, cells = compiler._dispatcher.__wrapped__(increment, (), None, True), np.zeros(1)
        loop(cells)
        assert cells[0] == 1
        return bool(loop.stats.cache_hits)

    monkeypatch.setattr(compiler.config, "CACHE_DIR", str(tmp_path))
    return run


def zeroed_code(content):
    at = content.index(b"ELF") if b"ELF" in content else len(content) // 2
    return content[:at] + bytes(500) + content[at + 500 :]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damaged", [lambda content: b"", lambda content: content[:60], zeroed_code]
)
def test_a_damaged_cache_file_is_replaced(cache_hits, tmp_path, suffix, damaged):
    assert not cache_hits()
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(damaged(path.read_bytes()))
    assert [cache_hits(), cache_hits()] == [False, True]


def test_a_full_disk_under_the_cache(cache_hits, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.replace", full)
        assert [cache_hits(), cache_hits()] == [False, False]
    cache_hits()
    next(tmp_path.rglob("*.nbi")).write_bytes(b"")
    monkeypatch.setattr("os.replace", full)
    assert not cache_hits()


def no_numba(monkeypatch):
    loading.resolved.cache_clear()
    for name in [name for name in sys.modules if name.startswith("adaline_xp.kernels.numba.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "numba", None)
    monkeypatch.setitem(sys.modules, "adaline_xp.kernels.numba", None)


def no_jit(monkeypatch):
    from adaline_xp.kernels.numba import compiler

    monkeypatch.setattr(compiler, "_dispatcher", compiler._dispatcher.__wrapped__)
    monkeypatch.setattr(compiler.config, "DISABLE_JIT", 1)


def failing_compiler(monkeypatch):
    from adaline_xp.kernels.numba import compiler

    monkeypatch.setattr(compiler, "_dispatcher", compiler._dispatcher.__wrapped__)
    monkeypatch.setattr("numba.core.dispatcher.Dispatcher.compile", lambda *_: 1 / 0)


@pytest.mark.parametrize(
    ("mishap", "cause"),
    [(no_numba, "numba"), (no_jit, "NUMBA_DISABLE_JIT"), (failing_compiler, "ZeroDivision")],
)
def test_every_cpu_kernel_gives_way(monkeypatch, always_compiled, mishap, cause):
    import scipy.sparse

    mishap(monkeypatch)
    for data in (X, scipy.sparse.csr_array(X)):
        for size in (None, 7, 1):
            with pytest.warns(KernelWarning, match=cause):
                model = AdalineClassifier(eta=0.01, n_iter=2, batch_size=size).fit(data, y)
            assert model.algorithm_ == "plain"
            assert_follows_the_rule(model, X, y)
        with pytest.warns(KernelWarning, match=cause):
            assert AdalineClassifier(algorithm="fused").fit(data, y).score(X, y) > 0.5
    with pytest.warns(KernelWarning, match=cause):
        assert model.predict(X).shape == y.shape
    with pytest.warns(KernelWarning, match=cause):
        assert abs(LMSFilter(1, 1, normalized=True).process(X[:, 0], X[:, 0])[1][-1]) < 1e-6


def test_ctrl_c_in_an_import_and_a_fit_after_the_main_thread():
    code = """
        import signal, sys, threading
        from adaline_xp import AdalineClassifier
        from tests.reference import clouds, weights_of

        X, y = clouds(1501, 520, 3, "float32")  # Too large for BLAS to be held to one thread.

        def press_once(event, arguments, pressed=[]):
            if event == "import" and arguments[0] == "numba.core.cpu" and not pressed:
                pressed.append(True)
                signal.raise_signal(signal.SIGINT)

        def all_fits():
            models = [
                AdalineClassifier(eta=1e-4, n_iter=30, algorithm=algorithm).fit(X, y)
                for algorithm in ("fused", "plain")
            ]
            models.append(AdalineClassifier().fit(X, y))
            return [(model.algorithm_, weights_of(model).tobytes()) for model in models]

        def late():
            threading.main_thread().join()
            print(all_fits() == expected)

        sys.addaudithook(press_once)
        try:
            all_fits()
        except KeyboardInterrupt:
            print("interrupted")
        expected = all_fits()
        print(expected[0][0])
        threading.Thread(target=late).start()
    """
    assert run_python(code, OMP_NUM_THREADS="2").split() == ["interrupted", "fused", "True"]


def test_the_users_handler_hears_ctrl_c_after_a_compilation():
    from adaline_xp.kernels.clock import compiling

    heard = []
    before = signal.signal(signal.SIGINT, lambda *_: heard.append("Ctrl-C"))
    try:
        with compiling():
            signal.raise_signal(signal.SIGINT)
            heard.append("compiled")
        signal.raise_signal(signal.SIGINT)
    finally:
        signal.signal(signal.SIGINT, before)
    assert heard == ["compiled", "Ctrl-C", "Ctrl-C"]


@pytest.mark.parametrize("version", [(0, 7, 0), (0, 10, 0)])
def test_an_old_jax_is_left_alone(monkeypatch, version):
    old = types.SimpleNamespace(
        __version__=".".join(map(str, version)),
        __version_info__=version,
        __spec__=None,
        Array=type("Array", (), {}),
        core=types.SimpleNamespace(Tracer=type("Tracer", (), {})),
    )
    monkeypatch.setitem(sys.modules, "jax", old)
    monkeypatch.delitem(sys.modules, "adaline_xp.data.xla", raising=False)
    model = AdalineClassifier(eta=0.01, n_iter=2, backend="numpy")
    assert_follows_the_rule(model.fit(X, y), X, y)
    assert sweep(model, X, y, {"eta": [0.01]}).rows[0]["train_score"] == model.score(X, y)
    with pytest.raises(BackendError, match=f"JAX 0.10.1 or later, not {old.__version__}"):
        model.set_params(backend="jax").fit(X, y)
