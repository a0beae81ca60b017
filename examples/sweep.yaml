name: example
min_time: 3
time_budget: 5
workloads:
  - name: gemm
    params: {n: [512, 1024], dtype: f32}
  - file: softmax.py
  - name: checksum
    command: [python3, -m, timeit, -u, usec, -n, "20", -s, "import zlib; b = bytes(1 << 20)", "zlib.crc32(b)"]
    parse: {regex: 'best of \d+: (\S+) usec', unit: us}
