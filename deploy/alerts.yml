# Workers are scraped as the job clickstream-worker. docs/monitoring.md says what to do for each alert.
groups:
  - name: clickstream
    rules:
      # Lag is exported by workers, so without one no other rule would notice.
      - alert: ClickstreamNoWorker
        expr: absent(up{job="clickstream-worker"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No worker is running.

      - alert: ClickstreamWorkerDown
        expr: up{job="clickstream-worker"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Worker {{ $labels.instance }} does not answer."

      - alert: ClickstreamWorkerStuck
        expr: clickstream_live{job="clickstream-worker"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The loop of worker {{ $labels.instance }} has stopped turning."

      - alert: ClickstreamWorkerNotReady
        expr: clickstream_ready{job="clickstream-worker"} == 0 and clickstream_live == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Worker {{ $labels.instance }} cannot reach Kafka or the store."

      - alert: ClickstreamLagging
        expr: max by (group) (clickstream_lag_seconds) > 300 unless on (group) clickstream_paused == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} is more than five minutes behind."

      - alert: ClickstreamLagNearRetention
        expr: max by (group) (clickstream_lag_seconds / clickstream_retention_seconds) > 0.5
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.group }} is behind by more than half of the topic's retention."

      - alert: ClickstreamDeadLetters
        expr: sum by (group, reason) (increase(clickstream_dead_letters_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} could not read some records: {{ $labels.reason }}."

      # One stray event leaves the window before `for` has passed. A bad release goes on.
      - alert: ClickstreamPlanViolations
        expr: sum by (event_type, outcome) (increase(clickstream_plan_violations_total[10m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Events of the type {{ $labels.event_type }} violate the tracking plan, and are {{ $labels.outcome }}."

      # A deploy leaves the window before `for` has passed.
      - alert: ClickstreamConstantRebalances
        expr: sum by (group) (increase(clickstream_rebalances_total[10m])) > 3
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: "The partitions of {{ $labels.group }} keep moving between workers."

      - alert: ClickstreamSlowCommits
        expr: histogram_quantile(0.9, sum by (group, le) (rate(clickstream_commit_seconds_bucket[10m]))) > 10
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One commit in ten of {{ $labels.group }} takes more than ten seconds."

      - alert: ClickstreamPausedForLong
        expr: max by (group) (clickstream_paused) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} has been paused for an hour."

      - alert: ClickstreamManyDuplicates
        expr: >-
          sum by (group) (rate(clickstream_duplicates_total[10m]))
          / (sum by (group) (rate(clickstream_events_total[10m])) > 1) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "More than a tenth of the events that {{ $labels.group }} reads are duplicates."

      # Where ten an hour are usual, chance gives none in 75 minutes less than once in 250,000 times.
      # The last line is for a new series, whose first value is no increase.
      - alert: ClickstreamPurchasesStopped
        expr: >-
          clickstream:purchases:usual1h >= 10
          unless on (group, site) increase(clickstream_purchases_total[1h]) > 0
          unless on (group, site)
          (max_over_time(clickstream_purchases_total[1h]) > 0 unless clickstream_purchases_total offset 1h)
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "Purchases have stopped on the site {{ $labels.site }}."

  - name: clickstream-purchases
    interval: 1m
    rules:
      - record: clickstream:purchases:increase1h
        expr: sum by (group, site) (increase(clickstream_purchases_total[1h]))

      # Medians, so that a burst such as a drained backlog is not taken for usual.
      - record: clickstream:purchases:median3h
        expr: quantile_over_time(0.5, clickstream:purchases:increase1h[3h])

      # The lesser of this time yesterday and last week, so that nights and weekends are quiet.
      # On the first day, it is the hours before.
      - record: clickstream:purchases:usual1h
        expr: >-
          clickstream:purchases:median3h offset 6d22h30m < clickstream:purchases:median3h offset 22h30m
          or clickstream:purchases:median3h offset 22h30m
          or clickstream:purchases:median3h offset 1h
