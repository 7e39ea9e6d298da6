# Alerts on the metrics of `retain apply --metrics FILE`, run daily. Check them with `promtool test rules alerts.test.yml`.
# A machine that has never written the file has no series; `retain audit --expect` names those.
groups:
  - name: retain
    rules:
      - alert: RetainHasNotSucceeded
        expr: time() - retain_last_success_timestamp_seconds{command="apply"} > 3 * 86400
        # A laptop that was off for a week gets time for its run.
        for: 3h
        labels: { severity: warning }
        annotations:
          summary: retain has not applied its policy for three days. `retain log` says why.
      - alert: RetainFoundNoStore
        expr: retain_stores_found{command="apply"} == 0
        for: 3h
        labels: { severity: warning }
        annotations:
          summary: The policy finds no store. Check its paths, and the account that runs it.
      - alert: RetainSessionsOverdue
        expr: retain_overdue_sessions{command="apply"} > 0
        for: 7d
        labels: { severity: warning }
        annotations:
          summary: Sessions have been past their window for a week. `retain plan` says what keeps them.
      - alert: RetainErasurePending
        expr: retain_erasure_pending{command="apply"} > 0
        for: 2d
        labels: { severity: critical }
        annotations:
          summary: Erased text is still in a database. Stop the agent, and run `retain optimize`.
      - alert: RetainReceiptsUndelivered
        expr: retain_undelivered_receipts{command="apply"} > 0
        for: 3d
        labels: { severity: warning }
        annotations:
          summary: Receipts have not been delivered for three days. Check the destination and its credentials.
      - alert: RetainRunBackdated
        expr: retain_last_run_backdated_seconds{command="apply"} > 0
        labels: { severity: warning }
        annotations:
          summary: The last run had a `--now` in the past, so it kept sessions that are due.
