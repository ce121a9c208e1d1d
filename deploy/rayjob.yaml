# One study as a RayJob, for KubeRay 1.6 or newer. Validated offline; never run on Kubernetes.
# Change IMAGE and BUCKET. docs/clusters.md has the steps.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: wordlearn
spec:
  entrypoint: >-
    replicate run curiosity_seeds --data s3://BUCKET/scenes.parquet --store s3://BUCKET/results
    --gpus-per-trial 0.25 --wait-for-nodes 900
  backoffLimit: 2  # a retry computes only what the store lacks
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: IMAGE
              envFrom:  # only the head touches S3
                - secretRef: {name: wordlearn-s3}
              resources:
                requests: {cpu: "2", memory: 12Gi}
                limits: {memory: 12Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: IMAGE
                resources:
                  # A node of 4 vCPUs and 16 GB keeps some of each for itself.
                  limits: {cpu: "3", memory: 12Gi, nvidia.com/gpu: 1}
