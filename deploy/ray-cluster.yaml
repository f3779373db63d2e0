# A CPU head and GPU workers on AWS, which come up when a job needs them. From the top of the checkout:
#
#   ray up deploy/ray-cluster.yaml
#   ray submit deploy/ray-cluster.yaml deploy/submit.py -- run s3://bucket/data --out s3://bucket/run
#   ray down deploy/ray-cluster.yaml
#
# First fill in each REPLACE, as docs/cluster.md explains. This file is checked against Ray's schema, but has not been run on AWS.
cluster_name: mgscale
auth_mode: token
max_workers: 8
upscaling_speed: 8.0
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a
  cache_stopped_nodes: false # a stopped node would keep patients' features on its disk

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config: &machine
      InstanceType: m6i.2xlarge
      # Ubuntu 24.04 with NVIDIA's driver for CUDA 13.
      ImageId: ami-REPLACE
      # It admits SSH from your address and anything from its own members. Without it Ray opens SSH to the world.
      SecurityGroupIds: [sg-REPLACE]
      # It may use your bucket, start and end instances, and pass on the workers' role.
      IamInstanceProfile: { Name: REPLACE-head }
      MetadataOptions: { HttpTokens: required }
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: { VolumeSize: 300, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true }
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      <<: *machine
      InstanceType: g6.4xlarge # one L4, and 16 vCPUs that decode for it
      # It may use your bucket, and nothing else.
      IamInstanceProfile: { Name: REPLACE-worker }

# The package and no more, so that data which lie in the checkout stay at home.
file_mounts:
  ~/mgscale-checkout/mgscale: mgscale
  ~/mgscale-checkout/deploy: deploy
  ~/mgscale-checkout/pyproject.toml: pyproject.toml
  ~/mgscale-checkout/README.md: README.md
rsync_exclude: [__pycache__]

# All three are stated, since Ray's defaults install a nightly Ray.
setup_commands:
  - sudo apt-get update -qq && sudo apt-get install -qq -o DPkg::Lock::Timeout=300 python3-venv
  - bash ~/mgscale-checkout/deploy/setup.sh
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
