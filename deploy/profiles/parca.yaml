# Keeps heap profiles in Parca:  parca --config-path=parca.yaml
# Name Parca's user with `reader` in the daemon's settings. Otherwise the daemon shows it only its
# own processes, and answers 404 for this job.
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
        # By default Parca also asks for these profiles of Go programs, which the daemon lacks.
        block: {enabled: false}
        goroutine: {enabled: false}
        mutex: {enabled: false}
        process_cpu: {enabled: false}
