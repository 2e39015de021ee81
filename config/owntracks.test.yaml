# headwater test -c config/owntracks.yaml

tests:
  - name: from the depot to the market, with one wild fix
    rules: [crossed]
    input:
      - {feed: phone, at: 0m, data: {phone: van, lat: 38.640, lon: -90.250, acc: 10}}
      - {feed: phone, at: 1m, data: {phone: van, lat: 38.660, lon: -90.250, acc: 3000}}
      - {feed: phone, at: 2m, data: {phone: van, lat: 38.640, lon: -90.249, acc: 10}}
      - {feed: phone, at: 3m, data: {phone: van, lat: 38.635, lon: -90.236, acc: 10}}
      - {feed: phone, at: 4m, data: {phone: van, lat: 38.630, lon: -90.221, acc: 10}}
    alerts:
      - {time: 3m, message: van left the depot}
      - {time: 4m, message: van entered the market}

  - name: a battery that hovers at the limit alerts once
    rules: [battery_low]
    input:
      - {feed: phone, every: 1m, data: {phone: van, lat: 0, lon: 0}, series: {batt: 16 14 15 14 30}}
    alerts:
      - {state: firing, time: 1m}
      - {state: resolved, time: 4m}
