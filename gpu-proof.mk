# `make gpu-proof` runs Fleetmark on this machine's GPUs, and keeps the evidence in $(PROOF).
# It installs nothing. Each step is a target of its own, and is stopped before ten minutes.
PROOF ?= results/gpu-proof/$(shell date +%F)
# A file, `upstream` to download spconv's own scan, or `synthetic`.
SCAN ?= $(firstword $(wildcard ../shared/data/lidar-scan.npz) upstream)
PROOF_PYTHON ?= $(firstword $(wildcard $(BIN)/python) $(PYTHON))

PROOF_STEPS := $(addprefix gpu-proof-,selftest quick burn-in standard training spconv \
	test-workloads test-spconv test-kernels test-others)
.PHONY: gpu-proof $(PROOF_STEPS)
.NOTPARALLEL:

# Runs Python with these arguments, and keeps what it prints in a log named for the step.
proof_step = mkdir -p $(PROOF) && bash -o pipefail -c \
	'timeout --foreground --kill-after=15 580 $(PROOF_PYTHON) -u $(1) 2>&1 | tee -a $(PROOF)/$(@:gpu-proof-%=%).log'
proof_command = $(call proof_step,-m fleetmark $(1) --device gpu --output $(PROOF)/$(@:gpu-proof-%=%))
proof_tests = $(call proof_step,-m pytest tests/gpu --require-gpu -v -raP -k "$(1)")

gpu-proof:
	$(MAKE) --keep-going $(PROOF_STEPS) PROOF=$(PROOF)

gpu-proof-selftest:
	$(call proof_command,selftest)
gpu-proof-quick:
	$(call proof_command,run quick)
gpu-proof-burn-in:
	$(call proof_command,run burn-in --duration 1m)
gpu-proof-standard:
	$(call proof_command,run standard)
gpu-proof-training:
	$(call proof_command,run --workload llm_train:group=device)
gpu-proof-spconv:
	$(call proof_command,run spconv --set scan=$(SCAN))
gpu-proof-test-workloads:
	$(call proof_tests,every_workload)
gpu-proof-test-spconv:
	$(call proof_tests,spconv_net)
gpu-proof-test-kernels:
	$(call proof_tests,test_kernels)
gpu-proof-test-others:
	$(call proof_tests,not every_workload and not spconv_net and not test_kernels)
