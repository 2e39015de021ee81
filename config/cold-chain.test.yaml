# headwater test -c config/cold-chain.yaml

tests:
  - name: each fridge has its own limit, and a warning becomes critical
    rules: [too_warm]
    input:
      - {feed: probe, every: 1m, data: {id: high-dairy-1}, series: {temp: 3 6x6 9.5 4.5 3}}
      - {feed: probe, every: 1m, data: {id: high-salads}, series: {temp: 3 6x6 7.5 4.5 3}}
    alerts:
      - {key: high-dairy-1, state: firing, severity: warning, time: 6m, labels: {shop: high-street}}
      - {key: high-dairy-1, state: firing, severity: critical, time: 7m}
      - {key: high-dairy-1, state: resolved, time: 9m, values: {peak: 9.5}}

  - name: a defrost is no alarm, unless the freezer stays warm after it
    rules: [thawing]
    start: 2026-07-01T13:55:00+01:00
    input:
      - {feed: probe, every: 1m, data: {id: high-freezer}, series: {temp: -21x5 -9x33 -21x12}}
      - {feed: probe, every: 1m, data: {id: harbour-freezer}, series: {temp: -21x5 -9x45}}
    alerts:
      - {key: harbour-freezer, state: firing, time: "2026-07-01T14:40:00+01:00"}

  - name: a slow rise is seen while the fridge is still cold, and a compressor's cycle is not
    rules: [warm_soon, too_warm]
    input:
      - {feed: probe, every: 1m, data: {id: high-dairy-1}, series: {temp: 2.05+0.02x120}}
      - feed: probe
        every: 2m
        data: {id: high-dairy-2}
        series: {temp: 2+0.2x10 4-0.2x10 2+0.2x10 4-0.2x10 2+0.2x10 4-0.2x10}
    alerts:
      - {rule: warm_soon, key: high-dairy-1, state: firing, time: 90m}

  - name: a fridge unlike its neighbours, and not a shop where all are as warm
    rules: [unlike_neighbours]
    input:
      - {feed: probe, every: 1m, times: 25, data: {id: high-dairy-1, temp: 2}}
      - {feed: probe, every: 1m, times: 25, data: {id: high-dairy-2, temp: 3}}
      - {feed: probe, every: 1m, times: 25, data: {id: high-salads, temp: 7}}
      - {feed: probe, every: 1m, times: 25, data: {id: high-freezer, temp: -21}}
      - {feed: probe, every: 1m, times: 25, data: {id: gare-dairy, temp: 5}}
      - {feed: probe, every: 1m, times: 25, data: {id: gare-drinks, temp: 7}}
    alerts:
      - {key: high-salads, state: firing, time: 20m, values: {neighbours: {temp: 3}}}

  - name: after a steady week, a change that is well within the limit
    rules: [out_of_character, too_warm]
    input:
      - {feed: probe, every: 20m, times: 504, data: {id: gare-drinks, temp: 3.0}}
      - {feed: probe, at: 10m, every: 20m, times: 504, data: {id: gare-drinks, temp: 3.2}}
      - {feed: probe, at: 7d, every: 10m, times: 6, data: {id: gare-drinks, temp: 6}}
    alerts:
      - {rule: out_of_character, key: gare-drinks, state: firing}

  - name: a door that says "open" once
    rules: [door_left_open]
    input:
      - {feed: door, at: 0s, data: {id: high-dairy-1, contact: false}}
      - {feed: door, at: 20s, data: {id: high-dairy-1, contact: true}}
      - {feed: door, at: 1m, data: {id: high-dairy-2, contact: false}}
    until: 10m
    alerts:
      - {key: high-dairy-2, state: firing, time: 3m}

  - name: warm behind a shut door, and not behind an open one
    rules: [cooling_failed]
    input:
      - {feed: door, data: {id: high-dairy-1, contact: true}}
      - {feed: door, data: {id: high-dairy-2, contact: false}}
      - {feed: probe, at: 1m, every: 1m, times: 10, data: {id: high-dairy-1, temp: 9}}
      - {feed: probe, at: 1m, every: 1m, times: 10, data: {id: high-dairy-2, temp: 9}}
    alerts:
      - {key: high-dairy-1, state: firing, time: 9m}

  - name: a listed fridge that never reports
    rules: [probe_quiet]
    lookups:
      fridges: [{fridge: old, shop: gare}, {fridge: new, shop: gare}]
    input:
      - {feed: probe, every: 30s, times: 7, data: {id: old, temp: 3}}
    alerts:
      - {key: new, state: firing, time: 2m}

  - name: a power cut is one alert, and a probe that died warm raises none
    rules: [power_lost, too_warm]
    input:
      - {feed: probe, every: 30s, data: {id: harbour-dairy}, series: {temp: 3 3 6}}
      - {feed: probe, every: 30s, data: {id: harbour-fish}, series: {temp: 2 2 9}}
      - {feed: probe, every: 30s, times: 40, data: {id: gare-dairy, temp: 3}}
    alerts:
      - {rule: power_lost, state: firing, time: 2m, labels: {shop: harbour}}

  - name: energy for each local day, when the clocks go forward and a meter is replaced
    rules: [energy]
    start: 2026-03-28T23:00:00Z
    input:
      - {feed: meter, every: 1h, data: {id: harbour}, series: {kwh: 1000+10x25}}
      - {feed: meter, every: 1h, data: {id: gare}, series: {kwh: 500+2x10 2+2x14}}
    windows:
      - {key: harbour, values: {day: "2026-03-28"}}
      - {key: harbour, start: 1h, end: 24h, values: {day: "2026-03-29", kwh: 230}}
      - {key: harbour, values: {day: "2026-03-30", kwh: 10}}
      - {key: gare, start: 0s, end: 23h, values: {day: "2026-03-29", kwh: 44}}
      - {key: gare, values: {day: "2026-03-30", kwh: 2}}

  - name: the inspector's rows, where a day with no readings is plainly missing
    rules: [compliance]
    input:
      - {feed: probe, every: 2m, data: {id: high-meat}, series: {temp: 2x300 6x15 1x405}}
      - {feed: probe, at: 2d, every: 2m, times: 360, data: {id: high-meat, temp: 2}}
    windows:
      - values: {day: "2026-01-01", min_c: 1, max_c: 6, minutes_out: 30, coverage: 1, status: complete}
      - values: {day: "2026-01-02", min_c: null, max_c: null, minutes_out: null, coverage: 0, status: missing}
      - values: {day: "2026-01-03", minutes_out: 0, coverage: 0.5, status: incomplete}
