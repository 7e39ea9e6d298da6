# Applies a policy daily to an application's PostgreSQL database, from any node. See docs/postgres.md.
# Holds, receipts and the trash are in the database, and the policy is in the command, so the pod has no volume.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: retain-postgres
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
          # Receipts name their host, and `retain audit` would take each pod for another.
          hostname: retain-postgres
          automountServiceAccountToken: false
          terminationGracePeriodSeconds: 120
          securityContext:
            runAsUser: 65534
            runAsGroup: 65534
            runAsNonRoot: true
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: retain
              # An image of yours that has the binary and a shell.
              image: registry.example.com/retain:0.2.0
              command:
                - /bin/sh
                - -c
                - |
                  exec retain apply /dev/stdin --yes <<'POLICY'
                  store "chats" kind="langgraph" url-env="DATABASE_URL"

                  rule "idle" {
                      trash after="90d" grace="30d"
                  }
                  POLICY
              env:
                # The address of the role in postgres-grants.sql, with its password and `sslmode`.
                - name: DATABASE_URL
                  valueFrom:
                    secretKeyRef:
                      name: retain-postgres
                      key: url
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
              resources:
                requests:
                  cpu: 100m
                  memory: 256Mi
