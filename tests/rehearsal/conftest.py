"""The GPU branch, on pretend GPUs. Every time here comes from a model; see tests/support/pretend."""

from types import SimpleNamespace

import pytest

import fleetmark as library
from tests.support.pretend import pretend_node
from tests.support.programs import environment, fleetmark
from tests.support.without_ray import WithoutRay


@pytest.fixture(scope="session")
def rehearse(tmp_path_factory, nvidia_libraries):
    """Runs a suite on a node with these GPUs, by default through a private Ray. `fields` are set on them."""

    def run(models, *arguments, fields=(), expect=0, ray=True):
        folder = tmp_path_factory.mktemp("rehearsal")
        node = pretend_node(folder / "node", nvidia_libraries, models)
        for gpu, own in zip(node.gpus, fields, strict=False):
            gpu.set(**own)
        output = folder / "output"
        arguments = ("run", *arguments, "--output", output)
        if ray:
            done = fleetmark(*arguments, env=environment(**node.environment), expect=expect)
        else:
            visible = ",".join(map(str, range(len(models))))
            done = WithoutRay({"node": visible}, **node.environment).fleetmark(*arguments, expect=expect)
        rows = library.load(output)
        rows["model"] = rows["device_id"].map({gpu.uuid: gpu.model for gpu in node.gpus})
        return SimpleNamespace(
            folder=output, rows=rows, gpus=node.gpus, stdout=done.stdout, stderr=done.stderr
        )

    return run
