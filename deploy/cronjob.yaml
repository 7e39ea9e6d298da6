# Applies a policy daily to the volume of one agent. See docs/operating.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: retain-policy
data:
  policy.kdl: |
    store "hermes" path="/data/.hermes"

    rule "idle" {
        trash after="90d" grace="30d"
    }
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: retain
spec:
  schedule: "17 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A refusal needs a person, not another try.
      backoffLimit: 0
      activeDeadlineSeconds: 21600
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          terminationGracePeriodSeconds: 120
          # On the agent's node: SQLite's locks and shared memory do not cross machines.
          affinity:
            podAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector:
                    matchLabels:
                      app: agent
          # The agent's own user.
          securityContext:
            runAsUser: 1000
            runAsGroup: 1000
            runAsNonRoot: true
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: retain
              # An image of yours that has the binary.
              image: registry.example.com/retain:0.2.0
              command: [retain, apply, /etc/retain/policy.kdl, --yes, --metrics, /data/metrics/retain.prom]
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
              resources:
                requests:
                  cpu: 100m
                  memory: 256Mi
              volumeMounts:
                # At the same path as in the agent's pod, since stores hold absolute paths.
                - name: data
                  mountPath: /data
                - name: policy
                  mountPath: /etc/retain
                  readOnly: true
                - name: tmp
                  mountPath: /tmp
          volumes:
            - name: data
              persistentVolumeClaim:
                claimName: agent-data
            - name: policy
              configMap:
                name: retain-policy
            - name: tmp
              emptyDir: {}
