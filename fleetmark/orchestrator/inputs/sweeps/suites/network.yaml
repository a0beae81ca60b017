# Within each node, between each two of its GPUs, between pairs of nodes, and over each whole pool.
name: network
min_time: 1
time_budget: 3
timeout: 180  # what a rank that hangs costs
workloads:
  - {name: all_reduce, device: gpu, params: {group: node}}
  - {name: all_gather, device: gpu, params: {group: node}}
  - {name: reduce_scatter, device: gpu, params: {group: node}}
  - {name: all_to_all, device: gpu, params: {group: node}}
  - {name: send_recv, device: gpu, params: {group: node}}
  - {name: send_recv, device: gpu, params: {group: gpu_pairs, kib: 262144}}

  # Large messages alone, since latency differs with the switches between two healthy nodes.
  - {name: all_reduce, device: gpu, params: {group: pairs, kib: 262144}}
  - {name: all_to_all, device: gpu, params: {group: pairs, kib: 262144}}
  - {name: all_reduce, device: cpu, params: {group: pairs, kib: 16384}}

  - {name: all_reduce, params: {group: pool}}
  - {name: all_gather, params: {group: pool}}
  - {name: reduce_scatter, params: {group: pool}}
  - {name: all_to_all, params: {group: pool}}
  - {name: send_recv, params: {group: pool}}
