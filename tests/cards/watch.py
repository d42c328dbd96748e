"""Watches every operation on the mocked card: the memory that it holds, and who waits for it."""

import inspect
import weakref
from pathlib import Path

import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
OUT_OF_SIGHT = {"torch", "torchvision", "watch.py"}  # a wait there is put down to their caller
MADE_OF_OTHERS = torch._C.DispatchKey.CompositeImplicitAutograd


class Redirect(TorchFunctionMode):
    """Sends what is meant for the card to the stand-in device."""

    def __init__(self, device, waits):
        super().__init__()
        self.device, self.waits = torch.device(device), waits

    def moved(self, value):
        named = isinstance(value, torch.device | str) and str(value).startswith("cuda")
        return self.device if named else value

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = {key: self.moved(value) for key, value in (kwargs or {}).items()}
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        if function is torch.Tensor.pin_memory:
            return args[0]
        if function is torch.Tensor.to:
            args = tuple(map(self.moved, args))
        if self.device.type == "cpu":
            return function(*args, **kwargs)
        # torch copies these lists to the device out of sight of a dispatch mode.
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device") == self.device:
            return function(*args, **kwargs | {"device": "cpu"}).to(self.device)
        if function is torch.Tensor.__getitem__ and args[0].is_meta:
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            if any(isinstance(part, list) or getattr(part, "is_cpu", False) for part in index):
                self.waits.append(("an index from the host", _caller()))
        if function is F.scaled_dot_product_attention:
            # A card's kernels never hold the scores, which torch would do on this device.
            return args[0].new_empty(*args[0].shape[:-1], args[2].shape[-1])
        return function(*args, **kwargs)


class Meter(TorchDispatchMode):
    """For meta tensors. What the host reads from them is all ones."""

    def __init__(self):
        super().__init__()
        self.held = self.peak = 0
        self.storages, self.layouts = set(), {}
        self.waits = []  # what made the host wait for the card, and the line that asked for it

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "aten" and op.has_kernel_for_dispatch_key(MADE_OF_OTHERS):
            with self:  # to see its parts
                return op._op_dk(MADE_OF_OTHERS, *args, **kwargs or {})
        result = self.run(op, args, kwargs or {})
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and tensor.is_meta:
                self.count(tensor.untyped_storage())
        return result

    def run(self, op, args, kwargs):
        if op is aten._local_scalar_dense.default and args[0].is_meta:
            self.waits.append(("a value read", _caller()))
            return torch.ones((), dtype=args[0].dtype).item()
        if op is aten.repeat_interleave.Tensor and args[0].is_meta:
            self.waits.append(("a size read", _caller()))
            return torch.empty_like(args[0])
        if op is aten._to_copy.default or op is aten.copy_.default:
            copy = op is aten.copy_.default
            source = args[copy]
            target = args[0].device if copy else kwargs.get("device", source.device)
            blocking = not (kwargs.get("non_blocking") or (copy and args[2:] == (True,)))
            if target.type != source.device.type and blocking:
                self.waits.append(("a blocking copy", _caller()))
            if source.is_meta and target.type == "cpu":
                ones = torch.ones(source.shape, dtype=kwargs.get("dtype") or source.dtype)
                return args[0].copy_(ones) if copy else ones
        if op.namespace == "vllm" and args[0].is_cpu:  # written in Python, for cards alone
            return op._op_dk(torch._C.DispatchKey.CUDA, *args, **kwargs)
        if op.namespace != "aten" and not op._schema.returns and args[0].is_meta:
            return None  # vLLM's kernels write into tensors that they are given
        if op.name() == "_vllm_fa3_C::get_scheduler_metadata":
            return torch.empty(1, dtype=torch.int32, device="meta")
        if op.is_view or op._schema.is_mutable or not (args and getattr(args[0], "is_meta", 0)):
            return op(*args, **kwargs)
        # torch works out most shapes in slow Python, and each layer repeats the one before.
        key = op, str([_layout(leaf) for leaf in tree_leaves((args, kwargs))])
        if key in self.layouts:
            shape, stride, dtype = self.layouts[key]
            return torch.empty_strided(shape, stride, dtype=dtype, device="meta")
        result = op(*args, **kwargs)
        if getattr(result, "is_meta", False) and op is not aten._unsafe_view.default:
            self.layouts[key] = _layout(result)
        return result

    def count(self, storage):
        key, size = storage._cdata, storage.nbytes()
        if key not in self.storages:
            self.storages.add(key)
            self.held += size
            self.peak = max(self.peak, self.held)
            weakref.finalize(storage, self.free, key, size)

    def free(self, key, size):
        self.storages.remove(key)
        self.held -= size


def _layout(value):
    return (value.shape, value.stride(), value.dtype) if torch.is_tensor(value) else value


def _caller():
    frame = inspect.currentframe()
    while OUT_OF_SIGHT & set(Path(frame.f_code.co_filename).parts):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
