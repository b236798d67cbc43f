# Prometheus alerting rules for celery-webhook-batch. Each alert means that the sending side is at
# fault. A customer's server that is down, slow or paused fires none of them.
groups:
  - name: celery-webhook-batch
    interval: 30s
    rules:
      - alert: WebhooksNotSent
        expr: max without (instance, pod) (webhook_batch_sender_fault{cause!="no_answers"}) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Webhooks are not being sent, and it is us ({{ $labels.cause }})."
          description: "Run `celery webhooks doctor`, which names the fault and its fix."

      # The verdict has already looked at five minutes, so this alert waits only briefly.
      - alert: WebhookHostsUnreachable
        expr: max without (instance, pod) (webhook_batch_sender_fault{cause="no_answers"}) == 1
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: "Nearly no customer's host answers, so it is probably us."
          description: "Check the workers' DNS, firewall, proxy and trusted certificates."

      # A database that hangs can outlast the scrape's timeout, and then no metric arrives.
      - alert: WebhookMetricsMissing
        expr: absent(webhook_batch_up)
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "Prometheus gets no webhook metrics."
          description: "Check the process that serves the metrics, and run `celery webhooks doctor`."

      - alert: WebhookWorkersDying
        expr: increase(webhook_batch_attempts_total{outcome="abandoned"}[1h]) > 3
        labels:
          severity: warning
        annotations:
          summary: "Workers are being lost while they send webhooks."
          description: "Look for workers that run out of memory, or that are killed without SIGTERM."

      - alert: WebhookEventsInDoubt
        expr: webhook_batch_events_in_doubt > 0
        labels:
          severity: warning
        annotations:
          summary: "A process died without saying whether its events' transaction committed."
          description: "Run `celery webhooks status`, and then `replay` or `purge` with --in-doubt."
