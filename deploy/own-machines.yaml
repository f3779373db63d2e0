# Machines of your own, with or without GPUs, that you and the head can reach by SSH. From the top of the checkout:
#
#   ray up deploy/own-machines.yaml
#   ray submit deploy/own-machines.yaml deploy/submit.py -- run s3://bucket/data --out s3://bucket/run
#   ray down deploy/own-machines.yaml
#
# Each needs rsync, and Python 3.11 or 3.12 with venv. Starting ends any other Ray that this user runs there.
cluster_name: mgscale
auth_mode: token

provider:
  type: local
  head_ip: 192.0.2.11
  worker_ips: [192.0.2.12]

auth:
  ssh_user: REPLACE
  # It is copied to the head, which starts the workers with it. Make one for this cluster alone.
  ssh_private_key: ~/.ssh/mgscale

# The package and no more, so that data which lie in the checkout stay at home.
file_mounts:
  ~/mgscale-checkout/mgscale: mgscale
  ~/mgscale-checkout/deploy: deploy
  ~/mgscale-checkout/pyproject.toml: pyproject.toml
  ~/mgscale-checkout/README.md: README.md
rsync_exclude: [__pycache__]

setup_commands:
  - bash ~/mgscale-checkout/deploy/setup.sh

head_start_ray_commands:
  - ray stop
  # With this provider, Ray 2.61's newer autoscaler never starts the workers.
  - >-
    RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
