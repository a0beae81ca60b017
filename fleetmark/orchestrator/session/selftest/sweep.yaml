# The cases of `fleetmark selftest`. Their times are not the point, so each is sampled only briefly.
name: selftest
time_budget: 0.2
timeout: 300
retries: 0
workloads:
  - memcpy
  - gemm
  - launch_latency
  - {name: resnet50, device: gpu, params: {batch: 8, image: 64}}
  - {name: resnet50, device: cpu, params: {image: 64}}
  - {name: cnn_layers, params: {network: encoder_decoder, batch: 8, image: 64}}
  - {name: transformer, params: {size: small}}
  - {name: spconv_net, device: gpu, params: {scene: small, dtype: f16, implementation: auto}}
  - {name: spconv_net, device: cpu, params: {scene: small, implementation: auto}}
  - {name: local, params: {size: standard}}
  - adjust_contrast
  - {name: requantize, params: {variant: per_channel, rows: 1024, length: 255}}
  - {name: memory_test, params: {mib: 256}}

  - {name: all_reduce, params: {group: node, kib: 4096}}
  - {name: all_gather, params: {group: node, kib: 4096}}
  - {name: reduce_scatter, params: {group: node, kib: 4096}}
  - {name: all_to_all, params: {group: node, kib: 4096}}
  - {name: send_recv, params: {group: node, kib: 4096}}
  - {name: llm_train, params: {group: node, model: small, strategy: fsdp, layers: 1, batch: 1}}

  - {file: probes.py, name: planted_wrong_result}
  - {file: probes.py, name: beside_wall_clock, device: gpu}
  - {file: probes.py, name: beside_do_bench, device: gpu}
  # NVML averages over a second, so these need two.
  - {file: probes.py, name: mostly_host, device: gpu, min_time: 2, time_budget: 2}
  - {file: probes.py, name: steady_load, min_time: 2, time_budget: 2, threads: 1, retries: 2}
  # Last, since the competitor ends only with the device's actor.
  - {file: probes.py, name: beside_competitor, min_time: 2, time_budget: 2, threads: 1}
