"""CPU tensors that report cuda:0, refuse to mix with the host's, and queue a kernel for each operation."""

import ctypes
import sys
import weakref

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

HOST, GPU = torch.device("cpu"), torch.device("cuda:0")
# What CUDA allows between the two sides. The fused optimisers' step counts may lie on either.
MAY_MIX = ("copy_", "to", "__getitem__", "__setitem__", "__set__", "_has_compatible_shallow_copy_type")
MAY_MIX_PREFIXES = ("_fused", "_foreach", "_amp")
PRODUCTS = {"mm", "bmm", "matmul", "__matmul__", "linear", "conv2d", "conv_transpose2d", "_scaled_mm"}
COLLECTIVES = {"all_reduce", "all_gather_single", "all_gather_into_tensor", "all_to_all_single", "isend"}
COLLECTIVES |= {"reduce_scatter_single", "reduce_scatter_tensor"}
# These packages ask the real runtime for streams and autocast, so to them the tensors stay on the CPU.
NOT_FOOLED = ("torch.distributed.fsdp", "torch.distributed.tensor", "torch.distributed.device_mesh")
NOT_FOOLED += ("torch.nn.parallel", "torch.utils.checkpoint")
HEAVY = PRODUCTS | COLLECTIVES | {"copy_", "scaled_dot_product_attention"}
WAITING = {"item", "tolist", "equal", "nonzero", "unique", "__bool__", "__float__", "__int__"}
HALVES = (torch.float16, torch.bfloat16)


def side_of(tensor):
    """Returns "cuda" or "cpu", or None for a tensor that autograd made, which may join either."""
    return getattr(tensor.untyped_storage(), "side", None)


def place(tensor, side):
    tensor.untyped_storage().side = side
    return tensor


def flatten(values):
    for value in values:
        if isinstance(value, list | tuple):
            yield from flatten(value)
        else:
            yield value


def named_side(value):
    """The side that an argument such as "cuda:0" names, if it does."""
    if isinstance(value, torch.device):
        return value.type
    return value.partition(":")[0] if isinstance(value, str) and value in ("cpu", "cuda", "cuda:0") else None


class PretendTensors(TorchFunctionMode):
    """`gpu` gets the kernels. `spoil` may change a result on the GPU, given its function's name."""

    def __init__(self, gpu, spoil=None):
        super().__init__()
        self.gpu, self.spoil = gpu, spoil

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        caller = sys._getframe(1).f_globals["__name__"]
        if name == "_parse_to" or function is torch.device or caller.startswith(NOT_FOOLED):
            return function(*args, **kwargs)
        if name == "__get__":
            return self._attribute(function, args[0])
        if function is Tensor.backward:
            return self._backward(args[0], kwargs.get("gradient"))
        if name == "data_ptr" and side_of(args[0]) == "cuda":
            self.gpu.memory[args[0].untyped_storage().data_ptr()] = args[0].untyped_storage()

        operands = [value for value in flatten([*args, *kwargs.values()]) if isinstance(value, Tensor)]
        sides = self._check_sides(name, operands)
        asked = (
            "cpu" if name == "cpu" else next(filter(None, map(named_side, [*args, *kwargs.values()])), None)
        )
        if asked == "cuda":
            self.gpu.open_context()
        if asked:
            args = [HOST if named_side(value) else value for value in args]
            kwargs = {key: HOST if named_side(value) else value for key, value in kwargs.items()}
        kwargs.pop("pin_memory", None)
        if self.gpu.captured is not None and "cuda" in sides:
            self.gpu.captured.append(_captured(function, args, kwargs))
            return args[0]

        if name == "_scaled_mm" and "cuda" in sides:
            _check_fp8_product(operands)
        is_product = name in PRODUCTS and "cuda" in sides
        result = _product(function, args, kwargs) if is_product else function(*args, **kwargs)
        if name in ("to", "cpu") and asked and asked != (side_of(args[0]) or "cuda"):
            result = result.clone() if result.data_ptr() == args[0].data_ptr() else result
        side = asked or ("cuda" if "cuda" in sides else "cpu" if sides or not operands else None)
        made = [value for value in flatten([result]) if isinstance(value, Tensor) and not side_of(value)]
        for tensor in made:
            place(tensor, side)
        if "cuda" in sides or asked == "cuda":
            self._queue(name, [*operands, *made], is_view=not made and "out" not in kwargs)
            if asked == "cpu" or name in WAITING:
                self.gpu.synchronize()
            if self.spoil:
                return self.spoil(name, result)
        return result

    def _attribute(self, getter, tensor):
        if getter.__self__ is Tensor.device:
            return HOST if side_of(tensor) == "cpu" else GPU
        if getter.__self__ is Tensor.is_cuda:
            return side_of(tensor) != "cpu"
        return getter(tensor)

    def _backward(self, output, gradient):
        """Enters the mode again, so that hooks and custom functions see the GPU too."""
        gradient = torch.ones_like(output) if gradient is None else gradient
        self._check_sides("backward", [output, gradient])
        self.gpu.launch(50 * self.gpu.kernel_seconds)
        with self:
            torch.autograd.graph._engine_run_backward(
                (output,), (gradient,), False, False, (), allow_unreachable=True, accumulate_grad=True
            )

    def _check_sides(self, name, operands):
        """Raises as CUDA would. A host tensor of no dimensions counts as a plain number."""
        sides = {side_of(tensor) for tensor in operands} - {None}
        is_mixed = "cuda" in sides and any(side_of(t) == "cpu" and t.dim() for t in operands)
        indexes_host = name in ("__getitem__", "__setitem__") and side_of(operands[0]) == "cpu"
        if is_mixed and (indexes_host or not (name in MAY_MIX or name.startswith(MAY_MIX_PREFIXES))):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        if name in ("numpy", "__array__") and "cuda" in sides:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in COLLECTIVES and "cpu" in sides:
            raise RuntimeError("No backend type associated with device type cpu")
        return sides

    def _queue(self, name, tensors, is_view):
        is_in_place = name.endswith("_") and not name.endswith("__")
        if is_view and not is_in_place and name not in HEAVY:
            return
        if all(tensor.numel() <= 8 for tensor in tensors):
            self.gpu.launch(self.gpu.SHORTEST_KERNEL)
        else:
            self.gpu.launch(self.gpu.kernel_seconds / (1 if name in HEAVY else 5))


def _captured(function, args, kwargs):
    """A graph holds only addresses. A real one goes on using a tensor that was freed, and this one raises."""
    storages = [weakref.ref(value.untyped_storage()) for value in args if isinstance(value, Tensor)]
    args = [_by_address(value) if isinstance(value, Tensor) else value for value in args]

    def replay():
        if any(storage() is None for storage in storages):
            raise RuntimeError("The graph uses a tensor that has been freed")
        function(*args, **kwargs)

    return replay


def _by_address(tensor):
    storage = tensor.untyped_storage()
    memory = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    flat = torch.frombuffer(memory, dtype=tensor.dtype)
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _check_fp8_product(operands):
    """Raises where CUDA's `_scaled_mm` would, and the CPU's does not."""
    a, b, *_ = operands
    if torch.cuda.get_device_capability() < (8, 9):
        raise RuntimeError("_scaled_mm needs compute capability 8.9")
    if any(side_of(tensor) == "cpu" for tensor in operands):  # even a scale of no dimensions
        raise RuntimeError("Expected all tensors to be on the same device, in _scaled_mm")
    if a.stride(1) != 1 or b.stride(0) != 1:
        raise RuntimeError("cuBLASLt multiplies only a row-major matrix by a column-major one")
    if any(size % 16 for size in b.shape):
        raise RuntimeError("The second matrix's sizes must be divisible by 16")


def _product(function, args, kwargs):
    """Rounds the operands to 16 bits, sums in float32 and rounds the result, as tensor cores do."""
    element = args[0].dtype
    if torch.is_autocast_enabled("cpu") and element != torch.float64:
        element = torch.get_autocast_dtype("cpu")
    if element not in HALVES:
        return function(*args, **kwargs)
    out = kwargs.pop("out", None)
    with torch.amp.autocast("cpu", enabled=False):
        wide = [value.to(element).float() if isinstance(value, Tensor) else value for value in args]
        result = function(*wide, **kwargs).to(element)
    return result if out is None else out.copy_(result)
