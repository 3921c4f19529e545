# Prometheus alert rules for the gateway, and for any program that uses package metrics.
groups:
  - name: rpcrotor
    rules:
      - alert: RpcrotorOutage
        expr: 'rpcrotor_outage == 1'
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: 'Chain {{ $labels.chain }} has lost every endpoint. /status says why.'
      - alert: RpcrotorWriteUnknown
        expr: 'increase(rpcrotor_writes_total{outcome="unknown"}[10m]) > 0'
        labels:
          severity: critical
        annotations:
          summary: 'A write on {{ $labels.chain }} may or may not have arrived. The log has its hash; run rpcprobe tx on that, and do not sign it again.'
      - alert: RpcrotorCallsFailing
        expr: 'sum by (instance, chain) (rate(rpcrotor_calls_total{class!~"ok|answer|missing|already_known|canceled"}[5m])) / sum by (instance, chain) (rate(rpcrotor_calls_total[5m])) > 0.05'
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: 'Over 5% of the calls on {{ $labels.chain }} fail after their retries.'
      - alert: RpcrotorEndpointOut
        expr: 'max by (instance, chain, endpoint) (rpcrotor_endpoint_state{state=~"cooling|trial"}) == 1'
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.endpoint }} of {{ $labels.chain }} is out of service. /status says why.'
      - alert: RpcrotorEndpointLagging
        expr: 'rpcrotor_endpoint_lag_blocks > 20'
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.endpoint }} of {{ $labels.chain }} is over 20 blocks behind.'
      - alert: RpcrotorEndpointThrottling
        expr: 'sum by (instance, chain, endpoint) (rate(rpcrotor_attempts_total{class=~"rate_limit|quota"}[10m])) / sum by (instance, chain, endpoint) (rate(rpcrotor_attempts_total[10m])) > 0.05'
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.endpoint }} of {{ $labels.chain }} throttles over 5% of its calls. Set its rate_limit, or buy more.'
      - alert: RpcrotorWrongAnswers
        expr: 'increase(rpcrotor_endpoint_caught_total[30m]) > 3'
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.endpoint }} of {{ $labels.chain }} keeps giving wrong answers ({{ $labels.check }}).'
