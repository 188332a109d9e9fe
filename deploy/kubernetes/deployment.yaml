apiVersion: apps/v1
kind: Deployment
metadata:
  name: wayra
  labels: { app: wayra }
spec:
  selector:
    matchLabels: { app: wayra }
  template:
    metadata:
      labels: { app: wayra }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8002"
    spec:
      # After the 5 s of preStop, calls in flight get up to a minute to finish.
      terminationGracePeriodSeconds: 70
      # Or a service named "wayra" would fill the environment with WAYRA_ variables.
      enableServiceLinks: false
      # Gives the pod an init process, which reaps the stages that a restart ends.
      shareProcessNamespace: true
      securityContext: { runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000 }
      containers:
        - name: wayra
          # Build it from the Dockerfile, and push it to your registry.
          image: wayra:0.3.0
          # Add NAME@REVISION for each model, so that later replicas serve the same weights.
          args: [--engine, tensorrt]
          env:
            - name: WAYRA_TOKEN
              valueFrom:
                secretKeyRef: { name: wayra, key: token }
          ports:
            - { name: http, containerPort: 8000 }
            - { name: grpc, containerPort: 8001 }
            - { name: metrics, containerPort: 8002 }
          resources:
            requests: { cpu: "12", memory: 16Gi }
            limits: { cpu: "16", memory: 32Gi, nvidia.com/gpu: 1 }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          # The pod leaves its services only a moment after it is told to stop, so it waits first.
          lifecycle:
            preStop:
              sleep: { seconds: 5 }
          # Triton's own health endpoints know nothing of the self-check, so no probe uses them.
          # The first start downloads, exports and compiles; it has an hour, and must score rightly.
          startupProbe:
            exec: { command: [wayra, verify] }
            periodSeconds: 10
            timeoutSeconds: 60
            failureThreshold: 360
          # /health checks every stage and waits in no scoring queue, so a busy server stays ready.
          # With --tls-cert, add `scheme: HTTPS` to both probes.
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 5
            timeoutSeconds: 10
            failureThreshold: 1
          # `wayra serve` restarts its own processes. This is for when that has failed for minutes.
          livenessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 10
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: shm, mountPath: /dev/shm }
      volumes:
        # With a ReadWriteMany claim here instead, new replicas reuse the compiled plans.
        - name: data
          emptyDir: {}
        - name: shm
          emptyDir: { medium: Memory, sizeLimit: 4Gi }
