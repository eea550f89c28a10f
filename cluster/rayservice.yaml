# The application of `ldlage serve`. Set REGISTRY and `model`; to roll a model out, change `model` and apply again.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: ldlage-serve
spec:
  serveConfigV2: |
    http_options: {host: 0.0.0.0, port: 8000}
    logging_config: {enable_access_log: false}
    applications:
      - name: ldlage
        import_path: ldlage.runtime.serve:build
        args: {model: s3://lab/ages/sweep, gpu: false, min_replicas: 2, max_replicas: 8}
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
    headGroupSpec:
      serviceType: ClusterIP  # reach the dashboard with `kubectl port-forward`
      rayStartParams: {num-cpus: "0"}  # the head runs no replica
      template:
        spec:
          imagePullSecrets: [{name: ldlage-registry}]
          containers:
            - name: head
              image: REGISTRY/ldlage:0.1.0
              envFrom:
                - secretRef: {name: ldlage-storage}
              env:
                - name: LDLAGE_API_KEY
                  valueFrom:
                    secretKeyRef: {name: ldlage-api, key: key}
                - {name: RAY_SERVE_THROUGHPUT_OPTIMIZED, value: "1"}
                - {name: RAY_SERVE_ENABLE_HA_PROXY, value: "1"}
              ports:  # once it lists any, the head's service has only these
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}  # the operator deploys the application through it
                - {name: serve, containerPort: 8000}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 16
        rayStartParams: {}
        template:
          spec:
            imagePullSecrets: [{name: ldlage-registry}]
            containers:
              - name: worker
                image: REGISTRY/ldlage:0.1.0
                envFrom:
                  - secretRef: {name: ldlage-storage}
                env:
                  - name: LDLAGE_API_KEY
                    valueFrom:
                      secretKeyRef: {name: ldlage-api, key: key}
                  - {name: RAY_SERVE_THROUGHPUT_OPTIMIZED, value: "1"}
                  - {name: RAY_SERVE_ENABLE_HA_PROXY, value: "1"}
                ports:
                  - {name: serve, containerPort: 8000}
                resources:
                  requests: {cpu: "2", memory: 6Gi}
                  limits: {cpu: "2", memory: 6Gi}
