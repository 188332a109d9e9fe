# For the prometheus-adapter Helm chart: how long a request waits for a model that computes, on average.
rules:
  custom:
    - seriesQuery: nv_inference_queue_duration_us{model=~".*_(forward|direct)",namespace!="",pod!=""}
      resources:
        overrides:
          namespace: { resource: namespace }
          pod: { resource: pod }
      name: { matches: ".*", as: wayra_queue_seconds }
      metricsQuery: >-
        sum(rate(nv_inference_queue_duration_us{model=~".*_(forward|direct)",<<.LabelMatchers>>}[1m])) by (<<.GroupBy>>)
        / clamp_min(sum(rate(nv_inference_request_success{model=~".*_(forward|direct)",<<.LabelMatchers>>}[1m])) by (<<.GroupBy>>), 0.01)
        / 1e6
