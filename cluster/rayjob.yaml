# Needs KubeRay 1.6 or later, the claim in results-volume.yaml and the image from Dockerfile.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: fleetmark
spec:
  # Give each run its own folder: --resume continues the run that it finds there.
  # A retry gets a new cluster, whose GPUs --replace-absent lets in.
  entrypoint: >-
    fleetmark run standard --output /results/run-1 --resume --replace-absent --expect-gpus 3 --expect-timeout 1200
  backoffLimit: 1 # also after exit code 1, where the retry keeps the results and their verdict
  activeDeadlineSeconds: 14400 # a pod that never schedules must not keep the other GPUs for ever
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams: {num-cpus: "0", num-gpus: "0"}
      template:
        spec:
          securityContext: {fsGroup: 1000} # lets the image's user write to the volume
          initContainers:
            # An image with Ray before 2.52 would ignore the token, and take work from anyone.
            # It also lacks this command. No worker starts Ray until the head has.
            - name: needs-ray-2-52
              image: &image registry.example.com/fleetmark:1
              command: [ray, get-auth-token, --help]
              resources:
                limits: {cpu: "1", memory: 1Gi}
          containers:
            - name: head
              image: *image
              env: &env
                # Results then name the machine, and not a pod that is deleted with the job.
                - name: FLEETMARK_HOST
                  valueFrom:
                    fieldRef: {fieldPath: spec.nodeName}
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: results, mountPath: /results}
          volumes:
            - name: results
              persistentVolumeClaim: {claimName: fleetmark-results}
    # Fixed sizes: --expect-gpus names no card, so an autoscaler could meet it with T4s alone.
    workerGroupSpecs:
      - groupName: t4
        replicas: 1
        rayStartParams: &start {object-store-memory: "200000000"} # Ray's default could fill /dev/shm
        template:
          spec:
            nodeSelector: {cloud.google.com/gke-accelerator: nvidia-tesla-t4}
            tolerations: &tolerations
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers: &worker
              - name: worker
                image: *image
                env: *env
                resources:
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
                volumeMounts:
                  - {name: shared-mem, mountPath: /dev/shm}
            volumes: &volumes
              - name: shared-mem # for NCCL. What it uses counts against the memory limit
                emptyDir: {medium: Memory, sizeLimit: 8Gi}
      - groupName: v100
        replicas: 1
        rayStartParams: *start
        template:
          spec:
            nodeSelector: {cloud.google.com/gke-accelerator: nvidia-tesla-v100}
            tolerations: *tolerations
            containers: *worker
            volumes: *volumes
      - groupName: a100
        replicas: 1
        rayStartParams: *start
        template:
          spec:
            nodeSelector: {cloud.google.com/gke-accelerator: nvidia-tesla-a100}
            tolerations: *tolerations
            containers: *worker
            volumes: *volumes
