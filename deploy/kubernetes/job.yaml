# A fit as a DaskJob, for the Dask operator. Set the image, the volume claim and the fit's arguments, then:
#
#   bash deploy/cluster.sh keys keys && kubectl create secret generic bigpca-keys --from-file=keys && rm -r keys
#   kubectl apply -f deploy/kubernetes/job.yaml
#
# The claim must be ReadWriteMany. The operator removes the scheduler and the workers when the fit ends.
# A job that is deleted and applied again resumes from its checkpoint.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bigpca
spec:
  podSelector:
    matchLabels: &members
      dask.org/cluster-name: bigpca
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: *members
---
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: bigpca
spec:
  job:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: &user
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      volumes: &volumes
        - name: data
          persistentVolumeClaim: {claimName: bigpca-data}
        - name: keys
          secret: {secretName: bigpca-keys, defaultMode: 288} # 0440
      initContainers:
        # A pass is shared among the workers that are there when it starts, so give them all ten minutes to join.
        - name: await-workers
          image: &image registry.example.org/bigpca:latest
          command: [sh, -c, "python -c 'import distributed; distributed.Client().wait_for_workers(4, 600)' || true"]
          env: &environment
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://bigpca-scheduler:8786"} # The operator's own is tcp://.
            - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: 300s}
            - {name: DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION, value: "True"}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CA_FILE, value: /keys/cert.pem}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT, value: /keys/cert.pem}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY, value: /keys/key.pem}
            - {name: DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT, value: /keys/cert.pem}
            - {name: DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY, value: /keys/key.pem}
            - {name: DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT, value: /keys/cert.pem}
            - {name: DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY, value: /keys/key.pem}
          volumeMounts: &mounts
            - {name: data, mountPath: /data}
            - {name: keys, mountPath: /keys, readOnly: true}
          securityContext: &unprivileged
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      containers:
        - name: fit
          image: *image
          command: [bigpca, fit]
          args:
            - /data/expression.zarr
            - -k20
            - --out=/data/results
            - --checkpoint=/data/results.checkpoint
            - --memory=7GiB
            - --threads=8
            - --scheduler=$(DASK_SCHEDULER_ADDRESS)
          env: *environment
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {memory: 8Gi}
          volumeMounts: *mounts
          securityContext: *unprivileged
  cluster:
    spec:
      scheduler:
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: bigpca
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          volumes: *volumes
          containers:
            - name: scheduler
              image: *image
              command: [dask, scheduler]
              args: [--protocol=tls, --port=8786, --no-dashboard, "--dashboard-address=127.0.0.1:0"]
              env: *environment
              ports:
                - {name: tcp-comm, protocol: TCP, containerPort: 8786}
              resources:
                requests: {cpu: "1", memory: 2Gi}
                limits: {memory: 2Gi}
              volumeMounts: *mounts
              securityContext: *unprivileged
      worker:
        replicas: 4 # Also in await-workers.
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          volumes: *volumes
          containers:
            - name: worker
              image: *image
              command: [dask, worker]
              args: [$(DASK_SCHEDULER_ADDRESS), --name=$(DASK_WORKER_NAME), --nthreads=8, --memory-limit=15GiB,
                     --protocol=tls, --no-dashboard, "--dashboard-address=127.0.0.1:0"]
              env: *environment
              resources:
                requests: {cpu: "8", memory: 16Gi}
                limits: {memory: 16Gi}
              volumeMounts: *mounts
              securityContext: *unprivileged
