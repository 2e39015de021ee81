# headwater test -c config/breakout-garden.yaml

tests:
  - name: a damp spell is one row
    rules: [damp_spells]
    input:
      - {feed: garden, every: 1s, data: {host: greenhouse-pi}, series: {bme680_humidity: 65 71 74 72 69}}
    windows:
      - {start: 1s, values: {seconds: 3, peak: 74}}

  - name: a moth is not a visitor
    rules: [visitor]
    input:
      - feed: garden
        every: 1s
        data: {host: greenhouse-pi}
        series: {VL53L1X_distance_in_mm: 100 800x9 250 200 150}
    alerts:
      - {time: 12s, message: Something is 150 mm from greenhouse-pi}
