# ray up cluster/own-machines.yaml. Set the addresses, `ssh_user` and `image`. Each machine needs Docker, and its own
# /etc/ldlage/storage.env with the bucket's AWS_* variables. Keep the machines on a private network.
cluster_name: ldlage
provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]
auth:
  ssh_user: ldlage
min_workers: 2
max_workers: 2
docker:
  image: ldlage:0.1.0
  container_name: ldlage
  run_options: [--user, root, --ulimit, "nofile=65536:65536", --env-file, /etc/ldlage/storage.env]
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token  # `ray get-auth-token --generate` makes it
setup_commands: []
head_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
