"""Compiles CUDA C++ for the GPU at hand, and launches it on torch's current stream.

It needs only NVRTC, which comes with every CUDA build of torch, and the driver. Triton supports neither the
T4 nor the V100, and torch's own `_compile_kernel` is private and needs the CUDA toolkit's headers.
"""

import ctypes
import sys
from collections.abc import Mapping, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from fleetmark.workloads.api import CannotRun


class Compiler:
    """One NVRTC library. Raises `CannotRun` for what it can't compile."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        library.nvrtcGetErrorString.restype = c_char_p

    def architecture(self, capability: tuple[int, int]) -> int:
        """Return the newest target whose code runs on this GPU: one of its major version, and no later."""
        count = c_int()
        self._call("nvrtcGetNumSupportedArchs", byref(count))
        known = (c_int * count.value)()
        self._call("nvrtcGetSupportedArchs", known)
        major, minor = capability
        if fitting := [target for target in known if 10 * major <= target <= 10 * major + minor]:
            return max(fitting)
        raise CannotRun(f"torch's NVRTC can't compile for compute capability {major}.{minor}.")

    def compile(
        self,
        source: str,
        constants: Mapping[str, int],
        capability: tuple[int, int],
        output: Literal["CUBIN", "PTX"] = "CUBIN",
    ) -> bytes:
        """Compile `source` with each constant as a 64-bit macro.

        A driver that is older than NVRTC can load the CUBIN, but not the PTX.
        """
        options = [f"--gpu-architecture=sm_{self.architecture(capability)}", "--std=c++17"]
        options += [f"-D{name}=({value}LL)" for name, value in constants.items()]
        encoded = (c_char_p * len(options))(*(option.encode() for option in options))
        program = c_void_p()
        self._call("nvrtcCreateProgram", byref(program), source.encode(), b"kernel.cu", 0, None, None)
        try:
            if self._library.nvrtcCompileProgram(program, len(options), encoded):
                log = self._read(program, "ProgramLog").decode(errors="replace").strip("\0\n")
                raise CannotRun(f"NVRTC can't compile the kernel: {log}")
            return self._read(program, output)
        finally:
            self._call("nvrtcDestroyProgram", byref(program))

    def _read(self, program: c_void_p, part: str) -> bytes:
        size = c_size_t()
        self._call(f"nvrtcGet{part}Size", program, byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        self._call(f"nvrtcGet{part}", program, buffer)
        return buffer.raw

    def _call(self, name: str, *arguments: object) -> None:
        if code := getattr(self._library, name)(*arguments):
            raise CannotRun(f"{name} failed with {self._library.nvrtcGetErrorString(code).decode()}.")


def open_compiler(cuda_version: str) -> Compiler:
    """Load the NVRTC of this CUDA from torch's wheels, or else from the system's library path."""
    major = cuda_version.partition(".")[0]
    name = f"libnvrtc.so.{'11.2' if major == '11' else major}"  # every CUDA from 11.2 to 11.8 calls it so
    folders = ("nvidia/cuda_nvrtc/lib", f"nvidia/cu{major}/lib", "torch/lib")
    candidates = (Path(root, folder, name) for root in sys.path for folder in folders)
    try:
        if path := next(filter(Path.is_file, candidates), None):
            # NVRTC opens this library by name, and CUDA 13.0's doesn't look in its own folder.
            for builtins in path.parent.glob(f"libnvrtc-builtins.so.{major}.*"):
                ctypes.CDLL(str(builtins))
        return Compiler(ctypes.CDLL(str(path or name)))
    except OSError as error:
        raise CannotRun(f"NVRTC can't be loaded: {error}.") from error


def open_driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


class Kernel:
    """A kernel bound to its tensors and its grid. Raises `CannotRun` if it can't be compiled or loaded.

    The first tensor is the output, and the constant `THREADS` is the size of a block. The kernel lives in the
    thread's current context, which torch made current when it filled the tensors.
    """

    def __init__(
        self, source: str, name: str, constants: Mapping[str, int], tensors: Sequence[Tensor], *, blocks: int
    ) -> None:
        if torch.version.cuda is None:
            raise CannotRun("This build of torch has no CUDA.")
        compiler = open_compiler(torch.version.cuda)
        image = compiler.compile(source, constants, torch.cuda.get_device_capability())
        module, self._function = c_void_p(), c_void_p()
        try:
            self._driver = open_driver()
            self._call("cuModuleLoadData", byref(module), image)
            self._call("cuModuleGetFunction", byref(self._function), module, name.encode())
        except (OSError, RuntimeError) as error:
            raise CannotRun(f"The driver can't load the kernel: {error}.") from error
        self._shape = (blocks, 1, 1, constants["THREADS"], 1, 1, 0)  # the last is the bytes of shared memory
        # The driver takes the address of each argument, so the tensors and their pointers must stay alive.
        self._tensors = list(tensors)
        self._pointers = [c_void_p(tensor.data_ptr()) for tensor in tensors]
        self._arguments = (c_void_p * len(tensors))(*map(ctypes.addressof, self._pointers))

    def __call__(self) -> Tensor:
        """Queue the kernel, and return its output. A CUDA graph can capture this call."""
        stream = c_void_p(torch.cuda.current_stream().cuda_stream)
        self._call("cuLaunchKernel", self._function, *self._shape, stream, self._arguments, None)
        return self._tensors[0]

    def _call(self, name: str, *arguments: object) -> None:
        if code := getattr(self._driver, name)(*arguments):
            text = c_char_p()
            self._driver.cuGetErrorString(code, byref(text))
            raise RuntimeError(f"{name} failed with CUDA error {code}: {(text.value or b'unknown').decode()}")
