# headwater test -c config/sql-changes.yaml

tests:
  - name: one job is done, one fails, and one is forgotten
    input:
      - {feed: job, every: 1h, key: "1", reading: {kind: delivery, town: Rolla}, series: {status: [open, done]}}
      - {feed: job, every: 1h, key: "2", reading: {kind: repair, town: Joliet}, series: {status: [open, failed]}}
      - {feed: job, key: "3", reading: {kind: repair, town: Festus, status: open}}
    until: 8h
    alerts:
      - {rule: failed, key: "2", time: 1h, message: The repair in Joliet has failed}
      - {rule: overdue, key: "3", time: 4h}
