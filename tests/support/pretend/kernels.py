"""NVRTC and the driver's launches. g++ compiles the kernel's own text, which then runs on the CPU."""

import ctypes
import functools
import json
import subprocess
import tempfile
from ctypes import POINTER, c_char_p, c_int, c_longlong, c_uint, c_ulonglong, c_void_p
from pathlib import Path
from types import SimpleNamespace

from fleetmark.workloads.api import CannotRun
from fleetmark.workloads.compiled import nvrtc

INVALID_VALUE, INVALID_HANDLE, ILLEGAL_ADDRESS = 1, 400, 700
ERROR_TEXT = ctypes.create_string_buffer(b"an error of the pretend driver")
MODULE, FUNCTION = 0x7F00_0000_1000, 0x7F00_0000_2000  # handles, which must not be cut to 32 bits
RESIDENT_BLOCKS = 80  # that run at once: one for each multiprocessor of the pretend GPU


class Buffer(ctypes.Structure):
    """One argument of a kernel, and the bytes that the kernel moved in it."""

    _fields_ = tuple((name, c_ulonglong) for name in ("start", "size", "loaded", "stored"))


@functools.cache
def _build(source, name, definitions, resident):
    text = f"""#include "{Path(__file__).with_name("cuda_on_host.h")}"
        {definitions}
        {source}
        extern "C" int parameters() {{ return count_parameters({name}); }}
        extern "C" int run(Buffer* arguments, unsigned first, unsigned stop, unsigned threads) {{
            return run_blocks({name}, arguments, first, stop, threads, {resident});
        }}"""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-xc++", "-std=c++17", "-O1", "-ffp-contract=off", "-pthread", "-shared", "-fPIC"]
        subprocess.run(["g++", *flags, "-o", f"{folder}/kernel.so", "-"], input=text, text=True, check=True)
        return ctypes.CDLL(f"{folder}/kernel.so")


class HostKernel:
    def __init__(self, source, name, constants):
        if "__shared__" in source:  # whose size must be a constant
            macros = "".join(f"#define {macro} ({value}LL)\n" for macro, value in constants.items())
            self._library, self._variables = _build(source, name, macros, RESIDENT_BLOCKS), {}
        else:  # as variables, one build serves every size
            variables = f'extern "C" {{ long long {", ".join(constants)}; }}'
            self._library, self._variables = _build(source, name, variables, 0), constants
        self.parameters = self._library.parameters()

    def run(self, memory, blocks, threads):
        """Runs a range of blocks on these addresses and sizes. Returns the `Buffer`s, or None on a fault."""
        for name, value in self._variables.items():
            c_longlong.in_dll(self._library, name).value = value
        buffers = (Buffer * len(memory))(*memory)
        return None if self._library.run(buffers, blocks.start, blocks.stop, threads) else list(buffers)


def _c_function(function, *parameters):
    """Like a CDLL's functions, it knows no argument types, so the caller must get C's calling right."""
    callback = ctypes.CFUNCTYPE(c_int, *parameters)(function)
    return ctypes.cast(callback, ctypes.CFUNCTYPE(c_int))


class Driver:
    """The entry points of libcuda that load and launch one kernel, with the parameters of cuda.h."""

    def __init__(self, gpu):
        self._gpu = gpu
        handle, out = c_void_p, POINTER(c_void_p)
        self.cuGetErrorString = _c_function(self._explain, c_int, out)
        self.cuModuleLoadData = _c_function(self._load, out, c_char_p)
        self.cuModuleGetFunction = _c_function(self._find, out, handle, c_char_p)
        self.cuLaunchKernel = _c_function(self._launch, handle, *[c_uint] * 7, handle, POINTER(out), c_void_p)

    def _explain(self, code, text):
        text[0] = ctypes.addressof(ERROR_TEXT)
        return 0

    def _load(self, module, image):
        self._image, module[0] = json.loads(image), MODULE
        return int(self._gpu.field("module_error", 0))

    def _find(self, function, module, name):
        source, constants = self._image
        self._kernel, function[0] = HostKernel(source, name.decode(), constants), FUNCTION
        return 0 if module == MODULE else INVALID_HANDLE

    def _launch(
        self, function, blocks, grid_y, grid_z, threads, block_y, block_z, shared, stream, args, extra
    ):
        gpu = self._gpu
        if function != FUNCTION or (stream or 0) != gpu.stream:
            return INVALID_HANDLE
        is_flat = (grid_y, grid_z, block_y, block_z, shared, extra) == (1, 1, 1, 1, 0, None)
        if not (is_flat and 0 < blocks < 2**31 and 0 < threads <= 1024):
            return INVALID_VALUE
        addresses = [args[index][0] for index in range(self._kernel.parameters)]
        if not all(address in gpu.memory for address in addresses):  # on the host, or freed
            return ILLEGAL_ADDRESS
        memory = [(address, gpu.memory[address].nbytes()) for address in addresses]
        run = functools.partial(self._kernel.run, memory, range(blocks), threads)
        if gpu.captured is not None:
            gpu.captured.append(run)
            return 0
        gpu.launch(gpu.kernel_seconds)
        gpu.traffic = run()
        return 0 if gpu.traffic else ILLEGAL_ADDRESS


def install(gpu, patch):
    def compile(source, constants, capability):
        if error := gpu.field("nvrtc_error"):
            raise CannotRun(error)
        return json.dumps([source, constants]).encode()

    patch(nvrtc, "open_compiler", lambda cuda_version: SimpleNamespace(compile=compile))
    patch(nvrtc, "open_driver", lambda: Driver(gpu))
