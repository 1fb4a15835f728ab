# Two replicas behind the service lockkeeper:6432. A rollout stops one at a time, and waits for its lock holders.
# It needs Kubernetes 1.31 or later. Set the image, and the server and password in the Secret.

apiVersion: v1
kind: Secret
metadata:
  name: lockkeeper
stringData:
  lockkeeper.toml: |
    http_listen = "0.0.0.0:9432"
    admin_users = ["app"]

    [databases.app]
    host = "postgres"

    [users.app]
    password = "change-me"

    # A cancel comes on a new connection, which the service may give to either replica.
    [peers.1]
    host = "lockkeeper-1.lockkeeper-peers"

    [peers.2]
    host = "lockkeeper-2.lockkeeper-peers"
---
apiVersion: v1
kind: Service
metadata:
  name: lockkeeper
spec:
  selector:
    app.kubernetes.io/name: lockkeeper
  ports:
    - name: postgres
      port: 6432
---
# Gives each replica the name by which its peer finds it.
apiVersion: v1
kind: Service
metadata:
  name: lockkeeper-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: lockkeeper
  ports:
    - name: postgres
      port: 6432
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lockkeeper
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: lockkeeper
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: lockkeeper
spec:
  replicas: 2
  serviceName: lockkeeper-peers
  # The ordinal is the peer_id, and 0 would turn peering off.
  ordinals:
    start: 1
  minReadySeconds: 5
  selector:
    matchLabels:
      app.kubernetes.io/name: lockkeeper
  template:
    metadata:
      labels:
        app.kubernetes.io/name: lockkeeper
    spec:
      # How long lock holders have to finish. The image's stop signal, SIGINT, starts the wait.
      terminationGracePeriodSeconds: 600
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: lockkeeper
      containers:
        - name: lockkeeper
          # Build it from the Dockerfile, and name your own registry here.
          image: lockkeeper:local
          args: [/etc/lockkeeper/lockkeeper.toml]
          env:
            - name: LOCKKEEPER_PEER_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
          ports:
            - name: postgres
              containerPort: 6432
            - name: http
              containerPort: 9432
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            # A restart takes every lock with it, so be slow to decide on one.
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Keep accepting until every node has taken this replica out of the service.
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: 250m, memory: 128Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/lockkeeper
              readOnly: true
      volumes:
        - name: config
          secret:
            secretName: lockkeeper
