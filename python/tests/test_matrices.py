import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import emberkv

RANDOM = np.random.default_rng(0)
A, B = RANDOM.random((6, 4)), RANDOM.random((6, 4)) * (RANDOM.random((6, 4)) < 0.3)


@pytest.mark.parametrize(
    "expression",
    [
        "a.T @ a - b.T @ b + a.T @ b / (b.T @ a + 1)",
        "2 ** -a * b ** 2 - (1 - b) / 3 + (b + b * b)",
        "A.T @ b @ a.T @ b + A[0] * a[-2:-1, :]",
        "a[1:4, 2:] @ b[:2, :-1]",
    ],
)
def test_expressions_agree_with_numpy(cache, expression):
    traced = {"a": cache.matrix(A), "b": cache.matrix(scipy.sparse.csr_array(B)), "A": A}
    assert_allclose(eval(expression, traced).numpy(), eval(expression, {"a": A, "b": B, "A": A}))


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_functions_agree_with_numpy(cache, form):
    a, b = cache.matrix(A), cache.matrix(form(B))
    assert_allclose(emberkv.solve(a, b), np.linalg.lstsq(A, B)[0])
    assert_allclose(emberkv.solve(a[:4], B[:4]), np.linalg.solve(A[:4], B[:4]))
    assert_array_equal(emberkv.cbind(b, A[:, 0], a), np.c_[B, A[:, 0], A])
    assert_array_equal(emberkv.rbind(b, A[0]).scipy().toarray(), np.r_[B, A[:1]])
    assert_array_equal(emberkv.diag(emberkv.diag(b[:4])), np.diag(np.diag(B[:4])))
    assert_array_equal(b.replace(0, np.nan).replace(np.nan, 5), np.where(B, B, 5))
    assert_array_equal(b.grouped([1, 3, 1, 3, 3, 1], "max")[2], B[[1, 3, 4]].max(0, keepdims=True))
    for axis in (None, 0, 1):
        assert_allclose(b.sum(axis), B.sum(axis, keepdims=True))
        assert_allclose(b.mean(axis), B.mean(axis, keepdims=True))


def test_mistakes_are_named(cache):
    a = cache.matrix(A)
    with pytest.raises(ValueError, match="6 × 4 and 6 × 4"):
        a @ a
    with pytest.raises(ValueError, match="singular"):
        emberkv.solve(cache.full((2, 2), 1), [1, 2]).numpy()
    with pytest.raises(TypeError, match="complex128"):
        cache.matrix([1j])


def test_a_caller_cannot_alter_a_traced_value(cache):
    source = A.copy()
    doubled = cache.matrix(source) * 2
    source[:] = 0
    with pytest.raises(ValueError, match="WRITEABLE"):
        doubled.numpy().flags.writeable = True
    assert_array_equal(doubled, A * 2)


def test_a_memoized_function_gives_back_traced_matrices(cache):
    @cache.memoize
    def normal(x):
        return {"gram": x.T @ x, "sums": x.sum(0)}

    first = normal(cache.matrix(A))
    cache.close()
    again = normal(cache.matrix(A))
    assert again["gram"].lineage == first["gram"].lineage
    assert_allclose(again["gram"], A.T @ A)
    assert cache.stats()["misses"] == 0


@pytest.mark.parametrize("kind", ["<f8", ">f8", "f4", "i8", "u1", "?"])
def test_numpy_files_go_both_ways(tmp_path, kind):
    array = np.asfortranarray((B * 9).astype(kind))
    np.save(tmp_path / "in.npy", array)
    emberkv.write_matrix(emberkv.read_matrix(tmp_path / "in.npy"), tmp_path / "out.npy")
    assert_array_equal(np.load(tmp_path / "out.npy"), array)


@pytest.mark.parametrize("form", [np.array, scipy.sparse.coo_array])
@pytest.mark.parametrize("matrix", [B, B.T @ B, B[:4] - B[:4].T])
def test_matrix_market_files_go_both_ways(tmp_path, form, matrix):
    scipy.io.mmwrite(tmp_path / "in.mtx", form(matrix))
    emberkv.write_matrix(
        emberkv.read_matrix(tmp_path / "in.mtx", sparse=True), tmp_path / "out.mtx"
    )
    assert_array_equal(scipy.io.mmread(tmp_path / "out.mtx", spmatrix=False).toarray(), matrix)


def test_a_table_is_a_mapping_with_partial_reads(store):
    table = store.matrices("t")
    table.update(a=A, b=scipy.sparse.csr_array(B))
    assert (list(table), table.shape("b")) == (["a", "b"], (6, 4))
    assert_array_equal(table.read("b", slice(-4, None), slice(1, 3)), B[-4:, 1:3])
    assert_array_equal(table.pop("a"), A)
    assert "a" not in table
