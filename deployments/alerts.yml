groups:
  - name: stackelberg
    rules:
      - alert: RunFailed
        expr: stackelberg_failed == 1
        annotations: {summary: "The latest run of {{ $labels.program }} ended without a result. Run it again to resume."}
      - alert: RunSilent
        expr: stackelberg_running == 1 and time() - stackelberg_updated_timestamp_seconds > 1800
        annotations: {summary: "A run of {{ $labels.program }} was killed, or has been stuck for half an hour."}
      - alert: ManyFailedCalls
        expr: increase(stackelberg_errors_total[15m]) > 0.2 * increase(stackelberg_calls_total[15m]) + 10
        annotations: {summary: "Over a fifth of the calls of {{ $labels.program }} are failing."}
      - alert: ServerFailing
        expr: sum(rate(stackelberg_server_requests_total{status=~"5.."}[5m])) > 0.02 * sum(rate(stackelberg_server_requests_total[5m]))
        for: 5m
        annotations: {summary: "Over 2% of the server's requests are failing. Its log names the model's error."}
