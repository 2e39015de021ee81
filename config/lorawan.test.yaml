# headwater test -c config/lorawan.yaml

tests:
  - name: ten minutes of frost, and not a cold moment
    rules: [frost]
    input:
      - {feed: probe, every: 5m, data: {device: hollow}, series: {temperature: 2 -1 -2 -1.5 0.5 2}}
      - {feed: probe, every: 5m, data: {device: hilltop}, series: {temperature: 2 -1 2x4}}
    alerts:
      - {key: hollow, state: firing, time: 15m}
      - {key: hollow, state: resolved, time: 25m, values: {lowest: -2}}

  - name: a gap in the counter is a loss, and a rejoin is not
    rules: [frames_lost]
    input:
      - {feed: probe, every: 1m, data: {device: far-gate}, series: {f_cnt: 7 8 13 14 0 1}}
    alerts:
      - {state: firing, time: 2m}
      - {state: resolved, time: 3m}

  - name: an uplink has its best signal, and a first frame has no counter
    input:
      - feed: probe
        message:
          end_device_ids: {device_id: hollow}
          received_at: "2026-01-01T00:00:00Z"
          uplink_message:
            decoded_payload: {temperature: 4.5}
            rx_metadata: [{rssi: -119}, {rssi: -80}]
    readings:
      - {key: hollow, data: {temperature: 4.5, f_cnt: 0, rssi: -80, gateways: 2}}

  - name: the tank's bytes
    input:
      - feed: tank
        message: {deviceInfo: {deviceName: top-tank}, time: "2026-01-01T00:00:00Z", fPort: 85, data: XF4B}
    readings:
      - {key: top-tank, data: {battery: 92, depth_m: 0.35}}
    alerts:
      - {rule: tank_low, state: firing}
