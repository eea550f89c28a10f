# Your own machines, for `ray up`. Set the addresses, `auth` and REGISTRY; docs/cluster.md has the steps.
cluster_name: ldlage
auth_mode: token  # `ray up` copies this machine's token to the nodes, and makes one if there is none
provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]
auth:
  ssh_user: ldlage
  ssh_private_key: ~/.ssh/ldlage  # the head gets a copy, with which it starts the workers
docker:
  image: REGISTRY/ldlage:0.1.0
  container_name: ldlage
  run_options:
    - --user=root  # the launcher mounts the token under /root
    - --ulimit=nofile=65536:65536
    - --env=NVIDIA_VISIBLE_DEVICES=all
    - --env-file=/etc/ldlage/storage.env
head_start_ray_commands:
  - ray stop
  # Version 2 of the autoscaler counts the head as one of the workers here, and leaves a machine out.
  - >-
    RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
