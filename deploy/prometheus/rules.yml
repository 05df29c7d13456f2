# Recording rules and alerts for itt-collector's metrics.
# No rule adds domains together, since one can lie inside another: the blocks of an annotated pool
# are part of the memory that the pool took from malloc. The domain mmap is no heap. Its figures are
# sizes, of which much may be untouched, so its growth is judged as resident memory.
groups:
  - name: itt-collector
    rules:
      - record: program_domain:itt_heap_live_bytes:sum
        expr: sum by (job, program, domain) (itt_heap_live_bytes)
      - record: instance_program_domain:itt_heap_allocated_bytes:rate5m
        expr: rate(itt_heap_allocated_bytes_total[5m])

      # Load makes peaks in a heap, while a leak also raises the low points between them. So growth
      # is measured on the lowest value of each 30 minutes.
      - record: instance_program_domain:itt_heap_live_bytes:min30m
        expr: min_over_time(itt_heap_live_bytes{domain!="mmap"}[30m])
      - record: instance_program_domain:itt_heap_live_bytes:growth1h
        expr: |
          instance_program_domain:itt_heap_live_bytes:min30m
          - instance_program_domain:itt_heap_live_bytes:min30m offset 1h
      - record: instance_program_domain:itt_heap_live_bytes:growth3h
        expr: |
          instance_program_domain:itt_heap_live_bytes:min30m
          - instance_program_domain:itt_heap_live_bytes:min30m offset 3h
      - record: instance_program:itt_untracked_bytes:min30m
        expr: min_over_time(itt_untracked_bytes[30m])
      - record: instance_program:itt_untracked_bytes:growth1h
        expr: |
          instance_program:itt_untracked_bytes:min30m
          - instance_program:itt_untracked_bytes:min30m offset 1h
      - record: instance_program:itt_untracked_bytes:growth3h
        expr: |
          instance_program:itt_untracked_bytes:min30m
          - instance_program:itt_untracked_bytes:min30m offset 3h
      - record: instance_program:itt_processes:growth3h
        expr: min_over_time(itt_processes[30m]) - min_over_time(itt_processes[30m] offset 3h)
      # Blocks that are freed without the shim pile up as if they leaked. A daemon that does not
      # say whether that happens is trusted only while its figures are complete.
      - record: instance_program:itt_heap_frees_unseen:max3h
        expr: max_over_time(itt_heap_frees_unseen[3h]) or (1 - itt_heap_complete)
      # The standard error of a sampled figure; 0 for an exact one.
      - record: instance_program_domain:itt_heap_live_bytes:error
        expr: |
          sqrt(
            itt_heap_live_bytes{domain!="mmap"}
            * ignoring (domain) group_left itt_heap_sample_interval_bytes
          )

      # The daemon names a leak suspect within a minute or so. The wait lets a cache finish filling,
      # after which the daemon withdraws it.
      - alert: IttLeakSuspected
        expr: itt_heap_suspect_bytes > 2^20
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.program }} on {{ $labels.instance }} grew by {{ $value | humanize1024 }}B in
            {{ if eq $labels.domain "mmap" }}mappings or stacks{{ else }}heap blocks{{ end }}
            from {{ $labels.site }}, which may be a leak
          description: >-
            That site has gained {{ $value | humanize1024 }}B in the domain {{ $labels.domain }}, and
            keeps it. `itt-collector report` shows its stack and the evidence.

      # Fires if a heap grew in each of the last three hours. It stays silent if the growth is
      # slowing down, as a cache's does, or if sampling error or more workers can explain it.
      - alert: IttHeapGrowsSteadily
        expr: |
          instance_program_domain:itt_heap_live_bytes:growth1h > 2^20
          and instance_program_domain:itt_heap_live_bytes:growth1h offset 1h > 2^20
          and instance_program_domain:itt_heap_live_bytes:growth1h offset 2h > 2^20
          and instance_program_domain:itt_heap_live_bytes:growth1h
            > 0.7 * instance_program_domain:itt_heap_live_bytes:growth3h / 3
          unless instance_program_domain:itt_heap_live_bytes:growth3h
            < 2 * instance_program_domain:itt_heap_live_bytes:error
          unless ignoring (domain) instance_program:itt_processes:growth3h > 0
          unless (
            itt_heap_live_bytes{domain="malloc"}
            and ignoring (domain) instance_program:itt_heap_frees_unseen:max3h > 0
          )
        for: 1h
        labels:
          severity: warning
        annotations:
          # Says which part of the resident memory grew most, and which site in that part.
          summary: &what_grew >-
            {{- $of := printf "instance=%q,program=%q" $labels.instance $labels.program -}}
            {{- $gain := "topk(1, %[1]s - (%[1]s offset 3h or 0 * %[1]s) > 0)" -}}
            {{- $labels.program }} on {{ $labels.instance }}
            {{ with printf $gain (printf "itt_resident_bytes{%s}" $of) | query -}}
            grew by {{ . | first | value | humanize1024 }}B in 3 h
            {{- else }}keeps growing{{ end }}
            {{- range printf $gain (printf "itt_memory_bytes{%s}" $of) | query -}}
            {{- $part := .Labels.part -}}
            , {{ .Value | humanize1024 }}B of it in
            {{ if eq $part "heap_used" }}heap blocks
            {{- else if eq $part "heap_free" }}free heap that the allocator keeps (fragmentation)
            {{- else if eq $part "stacks" }}threads' stacks
            {{- else if eq $part "mappings" "files" }}{{ $part }}
            {{- else }}{{ $part }} memory{{ end }}
            {{- if eq $part "heap_used" "mappings" "stacks" }}
            {{- $domains := "mmap" }}
            {{- if eq $part "heap_used" }}{{ $domains = "malloc|python" }}{{ end }}
            {{- $sites := printf "itt_heap_site_live_bytes{%s,domain=~%q}" $of $domains }}
            {{- range printf $gain $sites | query }} from {{ .Labels.site }}{{ end }}
            {{- end }}{{ end }}
          description: >-
            Its domain {{ $labels.domain }} gained {{ $value | humanize1024 }}B in the last hour.
            itt_heap_site_live_bytes shows where it was allocated.

      # The same test for resident memory outside the heap. It stays silent if the heap grew more,
      # because the allocator's own overhead grows with a leak, and the alert above covers that.
      - alert: IttMemoryGrowsOutsideHeap
        expr: |
          instance_program:itt_untracked_bytes:growth1h > 4 * 2^20
          and instance_program:itt_untracked_bytes:growth1h offset 1h > 4 * 2^20
          and instance_program:itt_untracked_bytes:growth1h offset 2h > 4 * 2^20
          and instance_program:itt_untracked_bytes:growth1h
            > 0.7 * instance_program:itt_untracked_bytes:growth3h / 3
          unless instance_program:itt_untracked_bytes:growth3h
            < 2 * max without (domain) (instance_program_domain:itt_heap_live_bytes:error)
          unless instance_program:itt_untracked_bytes:growth3h
            < max without (domain) (instance_program_domain:itt_heap_live_bytes:growth3h)
          unless instance_program:itt_processes:growth3h > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: *what_grew
          description: >-
            Resident memory outside the tracked heap gained {{ $value | humanize1024 }}B in the
            last hour. `itt-collector report` shows its parts, and the stacks behind them.

      # increase() misses events that a program lost before its first scrape. The part after `or`
      # catches those: a new series that starts above 0.
      - alert: IttEventsLost
        expr: |
          increase(itt_events_lost_total[15m]) > 0
          or (
            itt_events_lost_total > 0
            unless last_over_time(itt_events_lost_total[1h] offset 15m)
            and on (job, instance) up offset 15m == 1
          )
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.program }} on {{ $labels.instance }} lost heap events"
          description: >-
            The daemon fell behind or /dev/shm was full. An exact process stays incomplete until it
            restarts; a sampled one loses only history.

      - alert: IttCollectorDown
        expr: up{job="itt-collector"} == 0 or absent(up{job="itt-collector"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'itt-collector cannot be scraped on {{ or $labels.instance "any machine" }}'
          description: >-
            Its targets run on, but no other alert can fire for them. See
            `journalctl -u itt-collector`.
