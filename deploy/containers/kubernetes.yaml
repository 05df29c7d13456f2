# A daemon on each node, and a workload that reports to it. First:
#   kubectl create secret generic itt-collector --from-file=tls.crt --from-file=tls.key --from-file=token
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: itt-collector
spec:
  selector:
    matchLabels: {app: itt-collector}
  template:
    metadata:
      labels: {app: itt-collector}
    spec:
      # To find each target's resident memory and binaries.
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: itt-collector
          image: itt-collector
          imagePullPolicy: IfNotPresent
          args: [serve]
          env:
            - {name: ITT_COLLECTOR_LISTEN, value: "0.0.0.0:10770"}
            - {name: ITT_COLLECTOR_TLS_CERT, value: /secret/tls.crt}
            - {name: ITT_COLLECTOR_TLS_KEY, value: /secret/tls.key}
            - {name: ITT_COLLECTOR_TOKEN_FILE, value: /secret/token}
            - {name: ITT_COLLECTOR_STATE_DIR, value: /state}
            - {name: ITT_COLLECTOR_TAKE_OVER, value: "true"}
          ports:
            - {name: metrics, containerPort: 10770}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 2Gi}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              # The last two let the symbol worker give up root.
              add: [DAC_OVERRIDE, FOWNER, SYS_PTRACE, SETUID, SETGID]
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
            - {name: state, mountPath: /state}
            - {name: secret, mountPath: /secret, readOnly: true}
      volumes:
        - name: shm
          hostPath: {path: /dev/shm, type: Directory}
        - name: state
          hostPath: {path: /var/lib/itt-collector, type: DirectoryOrCreate}
        - name: secret
          secret: {secretName: itt-collector, defaultMode: 256}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels: {app: api}
    spec:
      initContainers:
        # The pod keeps its own copy, so upgrading or removing the daemon cannot take it away.
        - name: agent
          image: itt-collector
          imagePullPolicy: IfNotPresent
          command: [cp, /usr/local/lib/itt-collector/agent.so, /agent/]
          volumeMounts:
            - {name: agent, mountPath: /agent}
      containers:
        - name: api
          image: api
          env:
            - {name: INTEL_LIBITTNOTIFY64, value: /agent/agent.so}
            - {name: LD_PRELOAD, value: /agent/agent.so}
            - {name: ITT_COLLECTOR_SAMPLE_BYTES, value: 512K}
            - {name: ITT_COLLECTOR_PROGRAM, value: api}
          volumeMounts:
            - {name: agent, mountPath: /agent, readOnly: true}
            # The node's, in place of the pod's own. This is all that the two have to share.
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: agent
          emptyDir: {}
        - name: shm
          hostPath: {path: /dev/shm, type: Directory}
