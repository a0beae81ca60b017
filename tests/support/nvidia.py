"""Sets up what the stand-in NVIDIA libraries answer."""

import ctypes
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pynvml

from tests.support import site

MIB = 1 << 20
MODELS = {
    "T4": {"name": "Tesla T4", "memory": 15360 * MIB, "major": 7, "minor": 5, "watts": 70},
    "V100": {"name": "Tesla V100-SXM2-16GB", "memory": 16384 * MIB, "major": 7, "minor": 0, "watts": 300},
    "A100": {"name": "NVIDIA A100-SXM4-40GB", "memory": 40960 * MIB, "major": 8, "minor": 0, "watts": 400},
    "A10": {"name": "NVIDIA A10", "memory": 23028 * MIB, "major": 8, "minor": 6, "watts": 150},
    "H100": {"name": "NVIDIA H100 80GB HBM3", "memory": 81559 * MIB, "major": 9, "minor": 0, "watts": 700},
    "B200": {"name": "NVIDIA B200", "memory": 183359 * MIB, "major": 10, "minor": 0, "watts": 1000},
    "GH200": {"name": "NVIDIA GH200 480GB", "memory": 97871 * MIB, "major": 9, "minor": 0, "watts": 900},
}
# The architectures of torch's builds, by their CUDA.
TORCH_BUILDS = {
    None: "",
    "12.6": "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90",
    "12.9": "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120",
    "13.0": "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120",
}
PROGRAM = [sys.executable, "-S", str(Path(__file__).with_name("gpu_program.py"))]


def build(folder):
    source = Path(__file__).with_name("nvidia.c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source], check=True)
    shutil.copy(folder / "libnvidia-ml.so.1", folder / "libcuda.so.1")
    return folder


def own_start():
    """When this process started, in clock ticks since boot."""
    return int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])


class Fields:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def set(self, **fields):
        """None makes a field unsupported."""
        for name, value in fields.items():
            if value is None:
                (self.folder / name).unlink(missing_ok=True)
            else:
                partial = self.folder / f".{name}.{os.getpid()}"
                partial.write_bytes(value if isinstance(value, bytes) else str(value).encode())
                partial.replace(self.folder / name)


class FakeGpu(Fields):
    def __init__(self, folder, model):
        super().__init__(folder)
        self.uuid, self.model = f"GPU-{uuid.uuid5(uuid.NAMESPACE_URL, str(folder))}", model
        self.reset()

    def reset(self):
        """Healthy and idle."""
        facts = dict(MODELS[self.model])
        milliwatts = facts.pop("watts") * 1000
        self.set(
            uuid=self.uuid, serial=f"132{self.folder.name}", pci=f"00000000:0{self.folder.name}:00.0", **facts
        )
        self.set(
            power_limit_mw=milliwatts, default_power_limit_mw=milliwatts, power_mw=60_000, counted_mw=50_000
        )
        self.set(utilization=0, temperature=35, sm_clock=1410, memory_clock=1215, reasons=1, ecc=0, lost=None)
        self.set(reserved=600 * MIB, pcie_gen=1, pcie_width=16, compute="", graphics="", mps="")

    def add_process(self, kind="compute", *, lives_as=0, shown_as=4242, mib=500):
        with (self.folder / kind).open("a") as file:
            file.write(f"{lives_as} {shown_as} {mib * MIB}\n")

    def split(self, slices):
        self.set(mig=1, mig_slices=7, utilization=None)
        uuids = [f"MIG-{uuid.uuid5(uuid.NAMESPACE_URL, f'{self.uuid}{n}')}" for n in range(slices)]
        for number, name in enumerate(uuids):
            piece = Fields(self.folder.with_name(str(100 * (int(self.folder.name) + 1) + number)))
            piece.set(
                uuid=name, name=f"{MODELS[self.model]['name']} MIG 1g.5gb", memory=4864 * MIB, compute=""
            )
        return uuids


class FakeNode(Fields):
    def __init__(self, folder, libraries, models):
        super().__init__(folder)
        self.set(count=len(models), driver="570.86.15", cuda=12080)
        self.gpus = [FakeGpu(folder / str(index), model) for index, model in enumerate(models)]
        search_path = os.pathsep.join(filter(None, [str(libraries), os.environ.get("LD_LIBRARY_PATH")]))
        self.environment = {"FAKE_NVIDIA": str(folder), "LD_LIBRARY_PATH": search_path}
        self._libraries, self._site = libraries, folder / "site"
        root = Path(__file__).parents[2]
        self.environment["PYTHONPATH"] = os.pathsep.join([str(self._site), str(root), site.FOLDER])
        self.install_torch("12.9" if "B200" in models else "12.6")

    def install_torch(self, cuda, architectures=None):
        """Writes the files by which a build of torch is known. `import torch` still finds the real one."""
        version = "2.13.0+" + (f"cu{cuda.replace('.', '')}" if cuda else "cpu")
        Fields(self._site / "torch-2.13.0.dist-info").set(METADATA=f"Name: torch\nVersion: {version}\n")
        Fields(self._site / "torch").set(**{"version.py": f"cuda = {cuda!r}\n"})
        library = f"\x7fELF\0ipc_h{architectures or TORCH_BUILDS[cuda]}\0"
        Fields(self._site / "torch" / "lib").set(**{"libtorch_python.so": library})

    def enter(self, monkeypatch):
        """Makes this the node of the test's own process, and of those that it starts."""
        for name, value in self.environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.syspath_prepend(self._site)
        monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(str(self._libraries / "libnvidia-ml.so.1")))
        monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
