# headwater test -c config/cold-chain.yaml

tests:
  - name: each fridge has its own limit
    rules: [too_warm]
    input:
      - {feed: probe, every: 1m, data: {id: dairy-1}, series: {temp: 3 6x6 4.5 3}}
      - {feed: probe, every: 1m, data: {id: vaccines-1}, series: {temp: 3 6x6 4.5 3}}
    alerts:
      - {key: dairy-1, state: firing, time: 6m, labels: {site: High Street}}
      - {key: dairy-1, state: resolved, time: 8m, values: {peak: 6}}

  - name: a door that says "open" once
    rules: [door_left_open]
    input:
      - {feed: door, at: 0s, data: {fridge: dairy-1, contact: false}}
      - {feed: door, at: 20s, data: {fridge: dairy-1, contact: true}}
      - {feed: door, at: 1m, data: {fridge: dairy-2, contact: false}}
    until: 10m
    alerts:
      - {key: dairy-2, state: firing, time: 3m}

  - name: warm behind a shut door, and not behind an open one
    rules: [cooling_failed]
    input:
      - {feed: door, data: {fridge: dairy-1, contact: true}}
      - {feed: door, data: {fridge: dairy-2, contact: false}}
      - {feed: probe, at: 1m, every: 1m, times: 10, data: {id: dairy-1, temp: 9}}
      - {feed: probe, at: 1m, every: 1m, times: 10, data: {id: dairy-2, temp: 9}}
    alerts:
      - {key: dairy-1, state: firing, time: 9m}

  - name: a listed fridge that never reports
    rules: [probe_quiet]
    lookups:
      limits: [{fridge: old, max: 5}, {fridge: new, max: 5}]
    input:
      - {feed: probe, every: 30s, times: 5, data: {id: old, temp: 3}}
    alerts:
      - {key: new, state: firing, time: 1m}
