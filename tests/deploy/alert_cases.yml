# For `promtool test rules`. A series has one value a minute; `5+2x3` is 5 7 9 11, and `5x3` is 5 5 5 5.
rule_files: [../../deploy/alerts.yml]

tests:
  - name: one worker fails, then the other leaves
    interval: 1m
    input_series:
      - { series: 'up{job="clickstream-worker", instance="a"}', values: 1x4 0x30 }
      - { series: 'up{job="clickstream-worker", instance="b"}', values: 1x19 stale }
      - { series: 'up{job="clickstream-traffic", instance="c"}', values: 1x30 }
    alert_rule_test:
      - { alertname: ClickstreamWorkerDown, eval_time: 9m }
      - alertname: ClickstreamWorkerDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: clickstream-worker, instance: a }
            exp_annotations: { summary: Worker a does not answer. }
      - { alertname: ClickstreamNoWorker, eval_time: 21m }
      - alertname: ClickstreamNoWorker
        eval_time: 22m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: No worker is running. }

  - name: one worker is stuck, and one has lost the store
    interval: 1m
    input_series:
      - { series: 'clickstream_live{job="clickstream-worker", instance="a"}', values: 1x4 0x10 }
      - { series: 'clickstream_ready{job="clickstream-worker", instance="a"}', values: 1x4 0x10 }
      - { series: 'clickstream_live{job="clickstream-worker", instance="b"}', values: 1x15 }
      - { series: 'clickstream_ready{job="clickstream-worker", instance="b"}', values: 1x4 0x10 }
    alert_rule_test:
      - { alertname: ClickstreamWorkerStuck, eval_time: 5m }
      - alertname: ClickstreamWorkerStuck
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, job: clickstream-worker, instance: a }
            exp_annotations: { summary: The loop of worker a has stopped turning. }
      - { alertname: ClickstreamWorkerNotReady, eval_time: 9m }
      - alertname: ClickstreamWorkerNotReady
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, job: clickstream-worker, instance: b }
            exp_annotations: { summary: Worker b cannot reach Kafka or the store. }

  - name: one worker of a group falls behind, and another group is paused
    interval: 1m
    input_series:
      - { series: 'clickstream_lag_seconds{group="slow", instance="a"}', values: 0+30x90 }
      - { series: 'clickstream_lag_seconds{group="slow", instance="b"}', values: 0x90 }
      - { series: 'clickstream_retention_seconds{group="slow", instance="a"}', values: 604800x90 }
      - { series: 'clickstream_paused{group="slow", instance="a"}', values: 0x90 }
      - { series: 'clickstream_lag_seconds{group="held", instance="c"}', values: 0+60x90 }
      - { series: 'clickstream_retention_seconds{group="held", instance="c"}', values: 7200x90 }
      - { series: 'clickstream_paused{group="held", instance="c"}', values: 1x90 }
    alert_rule_test:
      - { alertname: ClickstreamLagging, eval_time: 20m }
      - alertname: ClickstreamLagging
        eval_time: 21m
        exp_alerts:
          - exp_labels: { severity: warning, group: slow }
            exp_annotations: { summary: slow is more than five minutes behind. }
      - { alertname: ClickstreamPausedForLong, eval_time: 59m }
      - alertname: ClickstreamPausedForLong
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: warning, group: held }
            exp_annotations: { summary: held has been paused for an hour. }
      - { alertname: ClickstreamLagNearRetention, eval_time: 65m }
      - alertname: ClickstreamLagNearRetention
        eval_time: 66m
        exp_alerts:
          - exp_labels: { severity: critical, group: held }
            exp_annotations: { summary: held is behind by more than half of the topic's retention. }

  - name: a single dead letter
    interval: 1m
    input_series:
      - { series: 'clickstream_dead_letters_total{group="g", reason="bad_json"}', values: 0x4 1x30 }
      - { series: 'clickstream_dead_letters_total{group="g", reason="empty"}', values: 7x35 }
    alert_rule_test:
      - { alertname: ClickstreamDeadLetters, eval_time: 4m }
      - alertname: ClickstreamDeadLetters
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, group: g, reason: bad_json }
            exp_annotations: { summary: "g could not read some records: bad_json." }
      - { alertname: ClickstreamDeadLetters, eval_time: 21m }

  - name: one group is deployed, and another never settles
    interval: 1m
    input_series:
      - { series: 'clickstream_rebalances_total{group="deployed"}', values: 0x9 10+10x4 50x30 }
      - { series: 'clickstream_rebalances_total{group="restless"}', values: 0x9 1+1x35 }
    alert_rule_test:
      - { alertname: ClickstreamConstantRebalances, eval_time: 30m }
      - alertname: ClickstreamConstantRebalances
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, group: restless }
            exp_annotations: { summary: The partitions of restless keep moving between workers. }

  - name: half of one group's commits are slow, and a fiftieth of another's
    interval: 1m
    input_series:
      - { series: 'clickstream_commit_seconds_bucket{group="slow", le="10.0"}', values: 0+2x20 }
      - { series: 'clickstream_commit_seconds_bucket{group="slow", le="30.0"}', values: 0+4x20 }
      - { series: 'clickstream_commit_seconds_bucket{group="slow", le="+Inf"}', values: 0+4x20 }
      - { series: 'clickstream_commit_seconds_bucket{group="quick", le="10.0"}', values: 0+49x20 }
      - { series: 'clickstream_commit_seconds_bucket{group="quick", le="30.0"}', values: 0+50x20 }
      - { series: 'clickstream_commit_seconds_bucket{group="quick", le="+Inf"}', values: 0+50x20 }
    alert_rule_test:
      - { alertname: ClickstreamSlowCommits, eval_time: 10m }
      - alertname: ClickstreamSlowCommits
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, group: slow }
            exp_annotations: { summary: One commit in ten of slow takes more than ten seconds. }

  - name: duplicates count only as a large share of real traffic
    interval: 1m
    input_series:
      - { series: 'clickstream_events_total{group="doubled"}', values: 0+6000x30 }
      - { series: 'clickstream_duplicates_total{group="doubled"}', values: 0+3000x30 }
      - { series: 'clickstream_events_total{group="usual"}', values: 0+6000x30 }
      - { series: 'clickstream_duplicates_total{group="usual"}', values: 0+60x30 }
      - { series: 'clickstream_events_total{group="idle"}', values: 0+2x30 }
      - { series: 'clickstream_duplicates_total{group="idle"}', values: 0+1x30 }
    alert_rule_test:
      - { alertname: ClickstreamManyDuplicates, eval_time: 15m }
      - alertname: ClickstreamManyDuplicates
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, group: doubled }
            exp_annotations: { summary: More than a tenth of the events that doubled reads are duplicates. }

  - name: a shop's purchases stop and begin again, beside sites with none, few, or one burst
    interval: 1m
    input_series:
      - { series: 'clickstream_purchases_total{group="g", site="shop", instance="a"}', values: 0+1x240 240x99 241+1x30 }
      - { series: 'clickstream_purchases_total{group="g", site="blog", instance="a"}', values: 0x370 }
      - { series: 'clickstream_purchases_total{group="g", site="small", instance="a"}', values: 0x59 2x59 5x59 7x190 }
      - { series: 'clickstream_purchases_total{group="g", site="burst", instance="a"}', values: 0x200 500x170 }
    alert_rule_test:
      - { alertname: ClickstreamPurchasesStopped, eval_time: 4h }
      - { alertname: ClickstreamPurchasesStopped, eval_time: 5h10m }
      - alertname: ClickstreamPurchasesStopped
        eval_time: 5h20m
        exp_alerts:
          - exp_labels: { severity: critical, group: g, site: shop }
            exp_annotations: { summary: Purchases have stopped on the site shop. }
      - { alertname: ClickstreamPurchasesStopped, eval_time: 5h45m }

  - name: purchases go on through a restart, a move to another worker, and a new worker whose first value is not 0
    interval: 1m
    input_series:
      - { series: 'clickstream_purchases_total{group="g", site="restarted", instance="a"}', values: 0+1x240 stale _x3 0+1x120 }
      - { series: 'clickstream_purchases_total{group="g", site="moved", instance="a"}', values: 0+1x240 240x130 }
      - { series: 'clickstream_purchases_total{group="g", site="moved", instance="b"}', values: 0x240 1+1x130 }
      - { series: 'clickstream_purchases_total{group="g", site="new", instance="a"}', values: 0+1x240 stale }
      - { series: 'clickstream_purchases_total{group="g", site="new", instance="b"}', values: _x280 1x90 }
    alert_rule_test:
      - { alertname: ClickstreamPurchasesStopped, eval_time: 4h10m }
      - { alertname: ClickstreamPurchasesStopped, eval_time: 5h20m }
      - { alertname: ClickstreamPurchasesStopped, eval_time: 5h35m }

  - name: purchases stop with a deploy, after which one site has no series
    interval: 1m
    input_series:
      - { series: 'clickstream_purchases_total{group="g", site="shop", instance="a"}', values: 0+1x240 stale }
      - { series: 'clickstream_purchases_total{group="g", site="fine", instance="a"}', values: 0+1x240 stale }
      - { series: 'clickstream_purchases_total{group="g", site="fine", instance="b"}', values: _x242 0+1x120 }
    alert_rule_test:
      - alertname: ClickstreamPurchasesStopped
        eval_time: 5h20m
        exp_alerts:
          - exp_labels: { severity: critical, group: g, site: shop }
            exp_annotations: { summary: Purchases have stopped on the site shop. }

  - name: a release breaks the tracking plan, after one stray event of another type
    interval: 1m
    input_series:
      - { series: 'clickstream_plan_violations_total{event_type="signup", outcome="counted", instance="a"}', values: 0x4 1x70 }
      - { series: 'clickstream_plan_violations_total{event_type="purchase", outcome="blocked", instance="a"}', values: 0x19 1+1x30 31x30 }
      - { series: 'clickstream_plan_violations_total{event_type="purchase", outcome="blocked", instance="b"}', values: 0x19 2+2x30 62x30 }
    alert_rule_test:
      - { alertname: ClickstreamPlanViolations, eval_time: 21m }
      - { alertname: ClickstreamPlanViolations, eval_time: 34m }
      - alertname: ClickstreamPlanViolations
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, event_type: purchase, outcome: blocked }
            exp_annotations: { summary: "Events of the type purchase violate the tracking plan, and are blocked." }
      - { alertname: ClickstreamPlanViolations, eval_time: 62m }
