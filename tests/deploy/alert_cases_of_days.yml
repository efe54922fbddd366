# Like alert_cases.yml, but these last for days, so they go in steps of five minutes.
rule_files: [../../deploy/alerts.yml]
evaluation_interval: 5m

tests:
  - name: a shop that sells from 8 to 18 is quiet on its second night, but not when it fails to open
    interval: 5m
    input_series:
      - { series: 'clickstream_purchases_total{group="g", site="shop", instance="a"}', values: 0x95 0+5x120 600x167 600+5x120 1200x300 }
    alert_rule_test:
      - { alertname: ClickstreamPurchasesStopped, eval_time: 44h }
      - { alertname: ClickstreamPurchasesStopped, eval_time: 50h }
      - alertname: ClickstreamPurchasesStopped
        eval_time: 58h
        exp_alerts:
          - exp_labels: { severity: critical, group: g, site: shop }
            exp_annotations: { summary: Purchases have stopped on the site shop. }
      - alertname: ClickstreamPurchasesStopped
        eval_time: 64h
        exp_alerts:
          - exp_labels: { severity: critical, group: g, site: shop }
            exp_annotations: { summary: Purchases have stopped on the site shop. }

  - name: a shop that is closed on one day of the week is quiet on that day
    interval: 5m
    input_series:
      - { series: 'clickstream_purchases_total{group="g", site="closed", instance="a"}', values: 0x287 0+5x1728 8640x200 }
      - { series: 'clickstream_purchases_total{group="g", site="broken", instance="a"}', values: 0+5x2016 10080x200 }
    alert_rule_test:
      - alertname: ClickstreamPurchasesStopped
        eval_time: 7d12h
        exp_alerts:
          - exp_labels: { severity: critical, group: g, site: broken }
            exp_annotations: { summary: Purchases have stopped on the site broken. }
