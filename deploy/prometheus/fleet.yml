# A Prometheus for one site: it scrapes that site's daemons, evaluates the rules, and sends
# everything to a central store. Paths start from this file's folder.
global:
  scrape_interval: 60s
  evaluation_interval: 60s
  external_labels:
    # Do not call this label `site`: our metrics use that one for an allocation site.
    cluster: example

rule_files:
  - rules.yml

scrape_configs:
  - job_name: itt-collector
    scheme: https
    tls_config:
      ca_file: ca.crt
    authorization:
      credentials_file: token
    file_sd_configs:
      # Each holds [{"targets": ["node1.example.org:10770", ...]}]
      - files: ["targets/*.json"]

remote_write:
  # VictoriaMetrics. Mimir and Thanos have other paths.
  - url: https://metrics.example.org:8428/api/v1/write
    write_relabel_configs:
      # The histograms' buckets are half of all series, and no rule needs them, so they are not sent.
      - source_labels: [__name__]
        regex: itt_heap_lifetime_seconds_bucket|itt_heap_allocation_size_bytes_bucket
        action: drop
