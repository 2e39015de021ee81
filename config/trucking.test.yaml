# headwater test -c config/trucking.yaml

tests:
  - name: an overtake raises nothing, but keeping it up does
    rules: [too_fast]
    input:
      - feed: truck
        every: 5s
        data: {driverId: 7, driverName: Driver 7}
        series: {speed: 70 99 80 97 101 98 90 84}
    alerts:
      - {key: "7", state: firing, since: 15s, time: 25s, message: Driver 7 is doing 98 mph}
      - {key: "7", state: resolved, time: 35s, values: {top_speed: 101}}

  - name: three fast minutes
    rules: [speeding]
    input:
      - feed: truck
        every: 1m
        data: {driverId: 7}
        series: {speed: 78 84 90 60x3, eventType: [Normal, Speeding x2, Normal x3]}
    windows:
      - {start: 0m, values: {mean_speed: 84, violations: 2}}
      - {start: 3m, values: {mean_speed: 60, violations: 0}}
    alerts:
      - {state: firing, time: 3m}
      - {state: resolved, time: 6m}

  - name: drifting and speeding up is reckless only in fog
    rules: [reckless]
    input:
      - {feed: stations, data: {station_id: VALLEY, latitude: 38, longitude: -92, foggy: true}}
      - {feed: stations, data: {station_id: HILL, latitude: 39, longitude: -92, foggy: false}}
      - feed: truck
        every: 10s
        data: {driverId: 1, driverName: Driver 1, latitude: 38.1, longitude: -92}
        series: &driving {speed: 60 62 75, eventType: [Lane Departure x2, Normal]}
      - feed: truck
        every: 10s
        data: {driverId: 2, driverName: Driver 2, latitude: 38.9, longitude: -92}
        series: *driving
    alerts:
      - {key: "1", state: matched, time: 20s, message: "Driver 1 drifted twice, then sped up to 75 mph in fog"}

  - name: a trailer warms up, and then goes quiet
    rules: [trailer_warm, trailer_quiet]
    input:
      - {feed: trailer, every: 30s, data: {id: a}, series: {temp: 4 9x3}}
    until: 5m
    alerts:
      - {rule: trailer_warm, state: firing, time: 90s}
      - {rule: trailer_quiet, state: firing, since: 90s, time: 210s}
