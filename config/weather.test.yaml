# headwater test -c config/weather.yaml

tests:
  - name: a gale that eases a little is still one gale
    rules: [gale]
    input:
      - feed: station
        every: 1h
        data: {station_id: PIER, location: The pier}
        series: {wind_mph: 20 35 30 33 12}
    alerts:
      - {state: firing, time: 1h, message: The pier has wind of 35 mph}
      - {state: resolved, time: 4h}

  - name: poor visibility is not always fog
    rules: [fogged_in]
    input:
      - {feed: airport, data: {station_id: SNOW, foggy: false, visibility_statute_mi: 0.25}}
      - {feed: airport, data: {station_id: FOG, foggy: true, visibility_statute_mi: 0.25}}
    alerts:
      - {key: FOG, state: firing}
