# A training job on one device, a node, and growing groups of nodes up to each whole pool.
name: training
min_time: 5
time_budget: 15
workloads:
  - {name: llm_train, device: cpu, params: {model: small}}
  - {name: llm_train, device: gpu, params: {model: medium}}
  # A step takes seconds. Where the model can't fit, the case is unsupported.
  - {name: llm_train, device: gpu, params: {model: llama3_8b}, min_time: 15, time_budget: 45}
