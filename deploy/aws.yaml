# A small head that computes nothing, and up to four spot GPU workers that exist only while there is
# work. Validated offline; never run on AWS. docs/clusters.md has the steps.
cluster_name: wordlearn
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1                     # change
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge          # 16 GB: the driver loads the data set
      ImageId: &image ami-00000000000000000  # change: Ubuntu 24.04 with an NVIDIA driver for CUDA 13
      # Without a profile, Ray makes one with full access to EC2 and S3.
      IamInstanceProfile: {Name: wordlearn-head}
      MetadataOptions: &metadata {HttpTokens: required}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 100, VolumeType: gp3, Encrypted: true}
  gpu_worker:                           # has no profile: only the head touches S3
    min_workers: 0
    max_workers: 4
    resources: {CPU: 4, GPU: 1}         # a study reads these to know what to wait for
    node_config:
      InstanceType: g5.xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      MetadataOptions: *metadata
      BlockDeviceMappings: *disk

# Run `ray up` in the project's folder. Again after a change to the code, which it copies.
file_mounts:
  ~/wordlearn/analysis: analysis
  ~/wordlearn/deploy: deploy
  ~/wordlearn/replicate: replicate
  ~/wordlearn/search_spaces: search_spaces
  ~/wordlearn/trainables: trainables
  ~/wordlearn/constraints.txt: constraints.txt
  ~/wordlearn/pyproject.toml: pyproject.toml
  ~/wordlearn/LICENSE: LICENSE
  ~/wordlearn/README.md: README.md
rsync_exclude: [__pycache__]

setup_commands:                         # these replace Ray's, which install a nightly build
  - cloud-init status --wait || true
  # Ubuntu updates itself at boot, and `apt-get update` does not wait for that lock.
  - for _ in $(seq 60); do sudo apt-get update -qq && break; sleep 10; done
  - sudo apt-get -o DPkg::Lock::Timeout=600 install -qq -y python3-venv
  - bash ~/wordlearn/deploy/install.sh
head_setup_commands: []
worker_setup_commands: []

# `ray up` brings the nodes your ~/.ray/auth_token, and makes one if there is none.
head_start_ray_commands:
  - ray stop
  - >-
    RAY_AUTH_MODE=token ray start --head --port=6379 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml --num-cpus=0
worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
