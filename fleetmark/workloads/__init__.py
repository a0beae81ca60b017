"""The workload API and the built-in workloads. Importing a workload does not import torch."""
