# Ray's cluster launcher on AWS. The GPU machines are billed from `ray up` until `ray down`.
#   ray up cluster/launcher.yaml
#   ray exec cluster/launcher.yaml 'fleetmark run standard --address auto --output s3://BUCKET/run-1 --resume --replace-absent --expect-gpus 10 --expect-timeout 1800'
#   ray down cluster/launcher.yaml    # whatever the exit code, which is 1 for a bad GPU
cluster_name: fleetmark
auth_mode: token # `ray up` ships your token to the nodes, and makes one if you have none
max_workers: 3

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # a stopped machine's disk is still billed
auth:
  ssh_user: ubuntu

docker:
  image: registry.example.com/fleetmark:1 # from Dockerfile
  container_name: fleetmark
  run_options: ["--ulimit nofile=65536:65536"]
  # Ray makes /dev/shm a third of the free memory, which is enough for NCCL too.
  worker_run_options: [--gpus=all, --pid=host] # the host's process ids show who else uses a GPU

# Fixed sizes: --expect-gpus names no card, so the autoscaler could meet it with T4s alone.
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m5.xlarge
      <<: &machine
        ImageId: ami-EDIT # Ubuntu with Docker, NVIDIA's driver and its container toolkit
        BlockDeviceMappings:
          - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}
  t4:
    min_workers: 1
    max_workers: 1
    resources: {GPU: 1}
    node_config: {<<: *machine, InstanceType: g4dn.2xlarge}
  l4:
    min_workers: 1
    max_workers: 1
    resources: {GPU: 1}
    node_config: {<<: *machine, InstanceType: g6.2xlarge}
  a100:
    min_workers: 1
    max_workers: 1
    resources: {GPU: 8}
    node_config: {<<: *machine, InstanceType: p4d.24xlarge}

# The image has everything, and the defaults would install more.
setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  # Ray before 2.52 would ignore the token, and take work from anyone. It also lacks this command.
  - &has_tokens ray get-auth-token --help >/dev/null
  - ray start --head --port=6379 --num-cpus=0 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - *has_tokens
  - ray start --address=$RAY_HEAD_IP:6379
