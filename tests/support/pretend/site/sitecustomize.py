"""Gives torch the pretend GPU as soon as a process that has one has imported it."""

import importlib.machinery
import os
import sys

import tests.support.site.sitecustomize  # noqa: F401  (this file hides it from Python)


class AfterTorch:
    def find_spec(self, name, path=None, target=None):
        if name != "torch" or not os.environ.get("CUDA_VISIBLE_DEVICES"):
            return None
        spec = importlib.machinery.PathFinder.find_spec(name)
        load = spec.loader.exec_module

        def load_and_patch(module):
            load(module)
            from tests.support.pretend import runtime

            runtime.install_for_this_process()

        spec.loader.exec_module = load_and_patch
        return spec


sys.meta_path.insert(0, AfterTorch())
