# headwater test -c config/gps.yaml

tests:
  - name: a stale position is a lost fix, and its speed is not believed
    rules: [fix_lost, too_fast]
    input:
      - feed: van
        every: 20s
        data: {van: a, latitude: 38.6, longitude: -90.2}
        series: {age: 0 20 40 0, speed: 90 130 130 90}
    alerts:
      - {rule: fix_lost, state: firing, time: 20s, message: "a was last seen at 38.6000, -90.2000"}
      - {rule: fix_lost, state: resolved, time: 60s}

  - name: a long stop parts two trips
    rules: [trips]
    input:
      - {feed: van, every: 1m, data: {van: a, age: 0}, series: {speed: 40 60 0x8 90}}
    windows:
      - {start: 0m, values: {mean_speed: 50, top_speed: 60}}
      - {start: 10m, values: {mean_speed: 90, top_speed: 90}}
