# headwater test -c config/scoring.yaml

tests:
  - name: the same shaking is fine under load, and wear without it
    input:
      - {feed: pump, every: 10s, times: 6, data: {id: busy, amps: 18, vibration: 4.6, temp: 62.5}}
      - {feed: pump, every: 10s, times: 6, data: {id: worn, amps: 12, vibration: 4.6, temp: 57.5}}
    alerts:
      - {rule: wearing_out, key: worn, state: firing, time: 30s, values: {excess: 1.2}}
