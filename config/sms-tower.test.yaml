# headwater test -c config/sms-tower.yaml

tests:
  - name: each network is counted apart
    rules: [per_network]
    input:
      - {feed: sms, every: 100ms, times: 200, data: {tower: a, NetworkId: 1, GatewayId: 7, SMSCount: 2}}
      - {feed: sms, every: 100ms, times: 200, data: {tower: b, NetworkId: 2, GatewayId: 7, SMSCount: 1}}
    windows:
      - {key: "1", values: {texts: 400, gateways: 1}}
      - {key: "2", values: {texts: 200, gateways: 1}}
    alerts:
      - {key: "1", state: firing, message: Network 1 sent 400 texts in 30 seconds}

  - name: a tower goes quiet
    rules: [tower_quiet]
    input:
      - {feed: sms, at: 10s, data: {tower: a, NetworkId: 1, SMSCount: 1}}
    until: 5m
    alerts:
      - {key: a, state: firing, time: 70s}
