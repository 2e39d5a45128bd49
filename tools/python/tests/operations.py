"""Every operation of the array namespace, as a function that draws its arguments and is run on NumPy's and on goalc.

`test_arrays.py` runs them in one process, and `on_ranks.py` on several.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from support import Array, random_array

import goalc

REAL = [np.float64, np.float32, np.int64]
NUMBERS = [*REAL, np.complex128]
ANY = [*NUMBERS, np.bool_]
FORMS = ["dense", "sparse", "tiled", "transposed"]

Draw = Callable[[st.SearchStrategy[Any]], Any]
Case = tuple[Callable[..., Any], list[Array]]
"""A function of a namespace and of operands, and those operands."""

CASES: dict[str, Callable[[Draw], Case]] = {}
EXTENTS = st.sampled_from([3, 4, 2, 6, 1, 5, 0])


def stored(array: Array, form: str) -> goalc.Tensor:
    if form == "transposed":
        return stored(array.T.copy(), "dense").T
    if form == "sparse":
        # With a stored zero, and backwards.
        coords = np.argwhere((array != 0) | (np.arange(array.size).reshape(array.shape) == 1))[::-1].T
        return goalc.Tensor.from_coo(coords, array[tuple(coords)].reshape(-1)[: coords.shape[1]], array.shape)
    if form == "tiled" and array.size and array.ndim:
        sizes = [[size for size in (extent // 2, extent - extent // 2) if size] for extent in array.shape]
        if blocks := goalc.Tensor(array).to_blocks(sizes):
            return goalc.Tensor.from_blocks(blocks, sizes)
    return goalc.Tensor(array)


def agree(found: Any, wanted: Any) -> None:
    if isinstance(wanted, tuple | list):
        assert len(found) == len(wanted)
        for own, theirs in zip(found, wanted, strict=True):
            agree(own, theirs)
        return
    assert isinstance(found, goalc.Tensor | np.generic)
    found, wanted = np.asarray(found.gather() if isinstance(found, goalc.Tensor) else found), np.asarray(wanted)
    tolerance = 2e-5 if wanted.dtype in (np.float32, np.complex64) else 1e-12
    np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance, strict=True)


def check(case: Case, wrap: Callable[[Array], Any]) -> None:
    """Where NumPy refuses, goalc must raise the same."""
    function, arrays = case
    operands = [wrap(array) for array in arrays]
    try:
        with np.errstate(all="ignore"):
            wanted = function(np, *arrays)
    except (ValueError, IndexError, TypeError) as error:
        kind = next(
            kind for kind in (np.exceptions.AxisError, ValueError, IndexError, TypeError) if isinstance(error, kind)
        )
        try:
            function(goalc, *operands)
        except kind:
            return
        raise AssertionError(f"NumPy raises {error!r}") from None
    agree(function(goalc, *operands), wanted)


def shapes(least: int = 0, most: int = 3, extents: st.SearchStrategy[int] = EXTENTS) -> st.SearchStrategy[Any]:
    return st.lists(extents, min_size=least, max_size=most).map(tuple)


def array(draw: Draw, shape: Any = None, dtypes: list[Any] = ANY, *, has_nan: bool = False) -> Array:
    shape = draw(shapes()) if shape is None else shape
    density, seed = draw(st.sampled_from([0.6, 1.0, 0.3, 0.1])), draw(st.integers(0, 99))
    values = random_array(shape, draw(st.sampled_from(dtypes)), density, seed)
    if shape and draw(st.booleans()):
        values[tuple(slice(extent // 2) for extent in shape)] = 0
    if has_nan and values.size and values.dtype.kind == "f":
        values.flat[seed % values.size] = draw(st.sampled_from([0.5, np.nan, np.inf, -np.inf]))
    return values


def broadcasting(draw: Draw, count: int, dtypes: list[Any], *, has_nan: bool = False) -> list[Array]:
    found = draw(hnp.mutually_broadcastable_shapes(num_shapes=count, max_dims=3, min_side=0, max_side=4))
    return [array(draw, shape, dtypes, has_nan=has_nan) for shape in found.input_shapes]


def axis(draw: Draw, order: int) -> int:
    """Now and then it is out of range."""
    return int(draw(st.sampled_from([*range(-order, order)] * 4 + [order + 1])))


def axes(draw: Draw, order: int) -> Any:
    some = tuple(axis(draw, order) for _ in range(draw(st.integers(0, 2))))
    return draw(st.sampled_from([some, axis(draw, order), None]))


def case(*names: str) -> Callable[[Callable[..., Case]], None]:
    """Registers a function that draws a case, under each name, which it is given."""

    def register(function: Callable[..., Case]) -> None:
        CASES.update({name: lambda draw, name=name: function(draw, name) for name in " ".join(names).split()})

    return register


def call(name: str, *arguments: Any, **options: Any) -> Callable[..., Any]:
    return lambda xp, *operands: operator.attrgetter(name)(xp)(*operands, *arguments, **options)


@case("abs conj cos cosh exp expm1 imag isfinite isinf isnan logical_not negative positive real round sign sin sinh")
def _(draw: Draw, name: str) -> Case:
    return call(name), [array(draw, None, NUMBERS, has_nan=True)]


@case("acos acosh asin asinh atan atanh ceil floor log log1p log2 log10 signbit sqrt square tan tanh trunc")
def _(draw: Draw, name: str) -> Case:
    # A zero has no sign in a sparse tensor.
    return call(name), [array(draw, None, REAL, has_nan=True) + np.int8(0)]


@case("add subtract multiply equal not_equal logical_and logical_or logical_xor")
def _(draw: Draw, name: str) -> Case:
    return call(name), broadcasting(draw, 2, NUMBERS if name in ("add", "subtract", "multiply") else ANY)


@case("less less_equal greater greater_equal maximum minimum hypot logaddexp nextafter floor_divide remainder")
def _(draw: Draw, name: str) -> Case:
    return call(name), broadcasting(draw, 2, REAL, has_nan=True)


@case("atan2 copysign")
def _(draw: Draw, name: str) -> Case:
    return call(name), [x + np.int8(0) for x in broadcasting(draw, 2, REAL)]


@case("divide reciprocal")
def _(draw: Draw, name: str) -> Case:
    a, b = broadcasting(draw, 2, [np.float64, np.float32, np.complex128])
    return call(name), [a, np.asarray(b + 4)][name == "reciprocal" :]


@case("bitwise_and bitwise_or bitwise_xor bitwise_invert bitwise_left_shift bitwise_right_shift")
def _(draw: Draw, name: str) -> Case:
    dtypes = [np.int64] if "shift" in name else [np.int64, np.bool_, np.int64, np.bool_, np.float64]
    return call(name), broadcasting(draw, 1 if "invert" in name else 2, dtypes)


@case("pow")
def _(draw: Draw, name: str) -> Case:
    if (exponent := draw(st.sampled_from([None, 2, 0.5, 3, 0, 1.5, -2.0, 2.0]))) is None:
        return call(name), [np.asarray(abs(x)) for x in broadcasting(draw, 2, REAL)]
    return call(name, exponent), [array(draw, None, REAL) + np.int8(0)]


@case("numbers")
def _(draw: Draw, name: str) -> Case:
    function = draw(st.sampled_from(["add", "subtract", "multiply", "maximum", "less", "equal", "remainder"]))
    number, is_first = draw(st.sampled_from([2, 0, -1.5, True, np.float32(3), np.array(1)])), draw(st.booleans())
    return (lambda xp, x: getattr(xp, function)(*(x, number)[:: -1 if is_first else 1])), [array(draw, None, REAL)]


@case("where clip")
def _(draw: Draw, name: str) -> Case:
    operands = broadcasting(draw, 3, REAL if name == "clip" else ANY, has_nan=True)
    if draw(st.booleans()):
        return call(name, draw(st.sampled_from([0, 2, 0.5]))), operands[:2]
    return call(name), operands


@case("astype")
def _(draw: Draw, name: str) -> Case:
    return call(name, draw(st.sampled_from([*ANY, np.complex64]))), [array(draw, None, [*REAL, np.bool_])]


@case("sum prod mean var std any all count_nonzero max min")
def _(draw: Draw, name: str) -> Case:
    x = array(draw, None, [*REAL, np.bool_] if name in ("max", "min") else ANY, has_nan=name != "prod")
    options = {"ddof": 1} if name in ("var", "std") and x.size > 1 and draw(st.booleans()) else {}
    return call(name, axis=axes(draw, x.ndim), keepdims=draw(st.booleans()), **options), [x]


@case("argmax argmin")
def _(draw: Draw, name: str) -> Case:
    x = array(draw, draw(shapes(1)), [*REAL, np.bool_], has_nan=True)
    return call(name, axis=draw(st.sampled_from([None, axis(draw, x.ndim)])), keepdims=draw(st.booleans())), [x]


@case("reshape")
def _(draw: Draw, name: str) -> Case:
    x, shape = array(draw, draw(shapes(0, 4))), []
    for _ in range(draw(st.integers(0, 3))):
        left = x.size // math.prod(shape) or 6
        shape.append(draw(st.sampled_from([size for size in range(1, left + 1) if left % size == 0])))
    shape.append(draw(st.sampled_from([-1, x.size // math.prod(shape), 7])))
    return call(name, draw(st.permutations(shape)), order=draw(st.sampled_from("CCF"))), [x]


@case("permute_dims transpose")
def _(draw: Draw, name: str) -> Case:
    x = array(draw)
    order = draw(st.permutations(range(x.ndim)))
    return call(name, draw(st.sampled_from([order, [mode - x.ndim for mode in order], None, [0, 0]]))), [x]


@case("moveaxis swapaxes")
def _(draw: Draw, name: str) -> Case:
    x = array(draw, draw(shapes(1, 4)))
    return call(name, axis(draw, x.ndim), axis(draw, x.ndim)), [x]


@case("ravel matrix_transpose nonzero unique_values unique_counts unique_inverse unique_all zeros_like ones_like")
def _(draw: Draw, name: str) -> Case:
    def function(xp: Any, x: Any) -> Any:
        # NumPy leaves the order of unique values open.
        return xp.unique(x) if xp is np and name == "unique_values" else getattr(xp, name)(x)

    return function, [array(draw, draw(shapes(1)))]


@case("squeeze flip")
def _(draw: Draw, name: str) -> Case:
    x = array(draw, draw(shapes(1, 3, st.sampled_from([1, 3, 1, 4]))))
    return call(name, axis=axes(draw, x.ndim)), [x]


@case("expand_dims unstack sort cumulative_sum cumulative_prod diff")
def _(draw: Draw, name: str) -> Case:
    x = array(draw, draw(shapes(1)), [*REAL, np.bool_])
    options = {"n": draw(st.integers(0, 2)), "append": x.dtype.type(1)} if name == "diff" else {}
    options |= {"include_initial": draw(st.booleans())} if "cumulative" in name else {}
    return call(name, axis=axis(draw, x.ndim), **options), [x]


@case("argsort")
def _(draw: Draw, name: str) -> Case:
    x, is_descending = array(draw, draw(shapes(1)), REAL), draw(st.booleans())
    return (
        lambda xp, x: (
            xp.argsort(-x if is_descending else x, stable=True) if xp is np else xp.argsort(x, descending=is_descending)
        )
    ), [x]


@case("searchsorted")
def _(draw: Draw, name: str) -> Case:
    side = draw(st.sampled_from(["left", "right"]))
    return call(name, side=side), [np.sort(array(draw, (6,), REAL)), array(draw, None, REAL)]


@case("broadcast_to tile")
def _(draw: Draw, name: str) -> Case:
    a, b = broadcasting(draw, 2, ANY)
    return call(name, draw(st.sampled_from([np.broadcast_shapes(a.shape, b.shape), b.shape]))), [a]


@case("broadcast_arrays")
def _(draw: Draw, name: str) -> Case:
    return call(name), broadcasting(draw, 3, ANY)


@case("meshgrid")
def _(draw: Draw, name: str) -> Case:
    return call(name, indexing=draw(st.sampled_from(["xy", "ij"]))), [array(draw, (n,)) for n in draw(shapes(1))]


@case("concat stack vstack hstack")
def _(draw: Draw, name: str) -> Case:
    shape = draw(shapes(1))
    along = axis(draw, len(shape))
    lengths = [draw(st.sampled_from([shape[-1], shape[-1], 2])) for _ in range(draw(st.integers(1, 3)))]
    options = {"axis": along} if name in ("concat", "stack") else {}
    return (lambda xp, *pieces: getattr(xp, name)(pieces, **options)), [array(draw, (*shape[:-1], n)) for n in lengths]


@case("roll")
def _(draw: Draw, name: str) -> Case:
    x = array(draw, draw(shapes(1)))
    return call(name, draw(st.integers(-7, 7)), axis=axes(draw, x.ndim) or None), [x]


@case("repeat take")
def _(draw: Draw, name: str) -> Case:
    x = array(draw, draw(shapes(1, 3, st.integers(1, 4))))
    numbers = st.integers(0, 3) if name == "repeat" else st.integers(-3, 2)
    argument = draw(numbers | st.lists(numbers, min_size=x.shape[0], max_size=x.shape[0]))
    return call(name, argument, axis=draw(st.sampled_from([0, None, axis(draw, x.ndim)]))), [x]


@case("take_along_axis")
def _(draw: Draw, name: str) -> Case:
    x = array(draw, draw(shapes(1)))
    along = draw(st.integers(0, x.ndim - 1))
    return call(name, axis=along), [x, np.argsort(random_array(x.shape), along)]


@case("getitem")
def _(draw: Draw, name: str) -> Case:
    x, key = array(draw, draw(shapes(0, 4))), []
    points = draw(st.sampled_from([(3,), (2, 1), (1,), (0,)]))
    for mode, extent in enumerate(x.shape[: draw(st.integers(0, 5))]):
        positions = st.integers(-extent, max(extent - 1, 0))
        kinds = [
            st.slices(extent + 1),
            positions,
            hnp.arrays(np.int64, points, elements=positions),
            st.lists(positions, min_size=3, max_size=3),
            hnp.arrays(bool, x.shape[mode : mode + draw(st.integers(1, 2))]),
        ]
        key += [draw(st.one_of(kinds))] + draw(st.sampled_from([[], [], [], [], [None], [...], [True], [False]]))
    return (lambda xp, x: x[tuple(key)]), [x]


@case("masks")
def _(draw: Draw, name: str) -> Case:
    x = array(draw, draw(shapes(1)))
    return (lambda xp, x, mask: x[mask]), [x, array(draw, x.shape[: draw(st.integers(1, 3))], [np.bool_])]


@case("matmul dot inner vecdot vdot outer kron")
def _(draw: Draw, name: str) -> Case:
    common = st.sampled_from([3, 3, 3, 1])
    operands = [array(draw, draw(shapes(0, 3 if name != "kron" else 2, common)), NUMBERS) for _ in range(2)]
    return call(name), [operands[0], array(draw, operands[0].shape, NUMBERS)] if name == "vdot" else operands


@case("tensordot")
def _(draw: Draw, name: str) -> Case:
    a, b = (array(draw, draw(shapes(2, 3, st.sampled_from([3, 3, 3, 2]))), NUMBERS) for _ in range(2))
    return call(name, axes=draw(st.sampled_from([0, 1, 2, (0, -1), ([1, 0], [0, 1]), ([0], [0, 1])]))), [a, b]


@case("diagonal trace diag tril triu")
def _(draw: Draw, name: str) -> Case:
    x = array(draw, draw(shapes(1)))
    modes = [axis(draw, x.ndim), axis(draw, x.ndim)] if name in ("diagonal", "trace") and x.ndim > 1 else []
    if len(modes) == 2 and modes[0] == modes[1]:
        modes = []
    return call(name, draw(st.integers(-3, 3)), *modes), [x]


@case("linalg.vector_norm linalg.matrix_norm linalg.norm")
def _(draw: Draw, name: str) -> Case:
    x = array(draw, draw(shapes(2, 3, st.integers(1, 4))), NUMBERS)
    orders = ["fro", 1, -1, np.inf, -np.inf, 2, "nuc"] if "matrix" in name else [2, 1, 0, 3, np.inf, -np.inf]
    options = {} if "matrix" in name else {"axis": draw(st.sampled_from([-1, 0, None]))}
    return call(name, ord=draw(st.sampled_from(orders)), keepdims=draw(st.booleans()), **options), [x]


@case("linalg.matrix_power linalg.diagonal linalg.trace")
def _(draw: Draw, name: str) -> Case:
    x = array(draw, (*draw(shapes(0, 1)), 4, 4), NUMBERS)
    return call(name, draw(st.integers(0, 5))) if "power" in name else call(name, offset=draw(st.integers(-2, 2))), [x]


@case(
    "linalg.cholesky linalg.det linalg.eigh linalg.eigvalsh linalg.inv linalg.matrix_rank linalg.pinv linalg.qr",
    "linalg.slogdet linalg.svd linalg.svdvals",
)
def _(draw: Draw, name: str) -> Case:
    x = array(draw, (4, 4), [np.float64, np.complex128])
    return call(name), [x @ x.conj().T + np.diag([1, 20, 300, 4000])]


@case("linalg.solve linalg.cross")
def _(draw: Draw, name: str) -> Case:
    return call(name), [array(draw, (3, 3), NUMBERS) + 20 * np.eye(3), array(draw, (3, 3), NUMBERS)]
