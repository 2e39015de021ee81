# headwater test -c config/system.yaml

tests:
  - name: a source that listens but hears nothing
    rules: [source_quiet]
    input:
      - feed: system
        every: 10s
        key: pi/meters
        reading: {kind: source, edge: pi, source: meters, listening: true}
        series: {rate: 5 0x4 5}
    alerts:
      - {state: firing, time: 40s, message: "meters on pi is listening, but nothing arrives"}
      - {state: resolved, time: 50s}

  - name: a spool and a disk fill up
    rules: [spool_filling, disk_filling]
    input:
      - feed: system
        every: 1m
        key: pi
        reading: {kind: edge, edge: pi}
        series: {spool_percent: 20 60 90, disk_free_bytes: 900000000 600000000 300000000}
    alerts:
      - {rule: spool_filling, time: 1m, message: The spool of pi is 60% full}
      - {rule: disk_filling, time: 2m, message: pi has 300 MB of disk left}

  - name: a growing lag, but not a shrinking one
    rules: [falling_behind]
    input:
      - {feed: system, every: 1m, key: slow, reading: {kind: worker}, series: {lag: 2000 3000 4000}}
      - {feed: system, every: 1m, key: back, reading: {kind: worker}, series: {lag: 9000 6000 3000}}
    alerts:
      - {key: slow, state: firing, time: 1m}

  - name: a flood of dead letters, but not a trickle
    rules: [dead_letter_flood]
    input:
      - {feed: system, every: 10s, key: w1, reading: {kind: worker}, series: {dead: 2x12 30 30}}
    alerts:
      - {state: firing, time: 130s, values: {dead_letters: 68}}
