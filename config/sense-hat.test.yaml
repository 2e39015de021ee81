# headwater test -c config/sense-hat.yaml

tests:
  - name: a roll of 359 degrees is level, and one of 88 is not
    rules: [knocked_over]
    input:
      - {feed: hat, every: 1s, data: {pitch: 1}, series: {roll: 359x5 88x5 2}}
    alerts:
      - {state: firing, time: 8s, message: The Sense HAT is tilted by 88 degrees}
      - {state: resolved, time: 10s}
