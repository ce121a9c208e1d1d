# A lab's own machines, over ssh. Each needs rsync, and one minor version of Python, from 3.11.
# Only the head needs S3 credentials. `ray up` and `ray down` stop any other Ray of yours on them.
cluster_name: wordlearn

provider:
  type: local
  head_ip: 192.0.2.1                    # change
  worker_ips: [192.0.2.2, 192.0.2.3]    # change

auth:
  ssh_user: USER                        # change
  ssh_private_key: ~/.ssh/id_ed25519    # change; the head gets a copy, so use a key for this alone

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

setup_commands:
  - bash ~/wordlearn/deploy/install.sh  # another Python: PYTHON=python3.12 bash ...
head_setup_commands: []
worker_setup_commands: []

# `ray up` brings the nodes your ~/.ray/auth_token, and makes one if there is none.
# Autoscaler 2 would count the head as a worker, and so leave one machine unused.
head_start_ray_commands:
  - ray stop
  - >-
    RAY_AUTH_MODE=token RAY_enable_autoscaler_v2=0 RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor
    ray start --head --port=6379 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - >-
    RAY_AUTH_MODE=token RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor
    ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
