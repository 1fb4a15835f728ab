# Prometheus alert rules for lockkeeper. docs/metrics.md says what each one means.
groups:
  - name: lockkeeper
    rules:
      - alert: LockkeeperDown
        expr: up{job="lockkeeper"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "lockkeeper at {{ $labels.instance }} does not answer"

      - alert: LockkeeperServerUnreachable
        expr: lockkeeper_pool_connect_failing == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "lockkeeper cannot open a backend for {{ $labels.user }} in {{ $labels.database }}"
          description: The web page and the log give the error.

      - alert: LockkeeperNoPrimary
        expr: lockkeeper_primary_missing == 1
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.database }} has no primary"
          description: SHOW HOSTS gives each host's role, state and error. lockkeeper promotes nothing.

      - alert: LockkeeperTwoPrimaries
        expr: lockkeeper_primaries > 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} servers of {{ $labels.database }} take writes"
          description: SHOW HOSTS gives their timelines. Stop the superseded one, which others may still write to.

      - alert: LockkeeperStrayLock
        expr: increase(lockkeeper_lock_events_total{event="stray"}[10m]) > 0
        labels:
          severity: critical
        annotations:
          summary: A lock was found on a shared backend, and was released
          description: SHOW LOCK_EVENTS names the clients that could have taken it.

      - alert: LockkeeperLockLost
        expr: increase(lockkeeper_lock_events_total{event="lost"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A lock holder lost its backend or its server, and was told and closed
          description: SHOW LOCK_EVENTS names the client and the lock.

      - alert: LockkeeperLockMisuse
        expr: increase(lockkeeper_lock_events_total{event=~"wrong_unlock|collision|deadlock"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "An application misuses advisory locks ({{ $labels.event }})"
          description: SHOW LOCK_EVENTS names the client and the lock.

      - alert: LockkeeperLongHold
        expr: increase(lockkeeper_lock_events_total{event="long_hold"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A lock was held for longer than lock_hold_warning
          description: SHOW LOCKS names the holder and its waiters. KILL_LOCK ends it.

      - alert: LockkeeperClientsWaiting
        expr: lockkeeper_longest_wait_seconds > 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Clients of {{ $labels.database }} wait {{ $value | humanizeDuration }} for a backend"
          description: See SHOW POOLS and SHOW PINS.

      - alert: LockkeeperPinBudgetNearlyFull
        expr: lockkeeper_pin_budget_used / (lockkeeper_pin_budget_size > 0) > 0.8
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.database }} uses {{ $value | humanizePercentage }} of max_pinned_connections"
          description: New lock calls wait once it is full. SHOW PINS lists who is pinned, and why.

      - alert: LockkeeperPinBudgetFull
        expr: lockkeeper_pin_budget_waiting > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} clients of {{ $labels.database }} wait for room under max_pinned_connections"
          description: SHOW PINS lists who is pinned, and why.
