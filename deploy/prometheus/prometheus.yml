# A whole configuration, for a Prometheus on the daemon's machine. To add the daemon to one that
# you have, copy rule_files and the job. Keep the job's name: the alert IttCollectorDown uses it.
# Prometheus must run as the user prometheus, as root, or as a `reader` of the daemon.
global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: itt-collector
    static_configs:
      - targets: ["127.0.0.1:10770"]
