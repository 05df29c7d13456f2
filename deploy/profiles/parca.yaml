# Keeps heap profiles in Parca:  parca --config-path=parca.yaml
object_storage:
  bucket:
    type: FILESYSTEM
    config:
      directory: ./data

scrape_configs:
  # A job for each program. Without `params`, one profile holds all of a machine's programs.
  - job_name: api
    params:
      program: [api]
    scrape_interval: 60s
    static_configs:
      - targets: ["127.0.0.1:10770"]
    # Beyond loopback, add scheme, tls_config and authorization as in prometheus/fleet.yml.
    profiling_config:
      pprof_config:
        memory:
          enabled: true
          path: /debug/pprof/heap
        # Parca would ask for the rest of a Go program's profiles.
        block: {enabled: false}
        goroutine: {enabled: false}
        mutex: {enabled: false}
        process_cpu: {enabled: false}
