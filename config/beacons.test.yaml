# headwater test -c config/beacons.yaml

tests:
  - name: a beacon between two gateways stays put
    rules: [moved]
    input:
      - feed: sighting
        every: 1s
        data: {beacon_id: b, hostname: lobby}
        series: {rssi: -70x10 -78x2 -70x10 -78x2 -70x10}
      - {feed: sighting, every: 1s, times: 34, data: {beacon_id: b, hostname: store, rssi: -74}}
    alerts: []

  - name: a beacon that is carried next door moves once
    rules: [moved]
    input:
      - {feed: sighting, every: 1s, data: {beacon_id: b, hostname: lobby}, series: {rssi: -60x30 -85x30}}
      - {feed: sighting, every: 1s, data: {beacon_id: b, hostname: store}, series: {rssi: -84x30 -60x30}}
    alerts:
      - {state: matched, time: 40s, message: b went from the lobby to the store}
