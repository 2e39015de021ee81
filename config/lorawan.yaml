# An orchard's frost probes report through The Things Stack, which decodes their bytes. Its water
# tank reports through a ChirpStack server that has no codec, so the feed reads the bytes itself.
#
#   headwater demo lorawan

name: lorawan
kafka: {servers: "${KAFKA:-127.0.0.1:9092}", partitions: 2}
web: {listen: "${WEB:-127.0.0.1:6066}"}
edge: {id: farm, spool: {path: data/lorawan/spool.db}}

sources:
  things_stack:                         # For yours, add the application's `username` and `password`.
    type: mqtt
    url: ${MQTT_URL:-mqtt://127.0.0.1:1883}
    topics: ["v3/+/devices/+/up"]
  chirpstack:
    type: mqtt
    url: ${MQTT_URL:-mqtt://127.0.0.1:1883}
    topics: ["application/+/device/+/event/up"]

feeds:
  probe:
    from: things_stack
    format: ttn
    fields: {temperature: float}        # As the payload formatter names it.

  tank:
    from: chirpstack
    format: chirpstack
    key: device                         # Its name, where the default is its DevEUI.
    where: f_port == 85                 # Its other ports carry settings.
    set:
      battery: unpack('B', data, 0)
      depth_m: unpack('<H', data, 1) / 1000

rules:
  frost:
    from: probe
    when: temperature < 0
    for: 10m
    clear: temperature > 1
    severity: critical
    message: "It is {temperature} C at {key}"
    track: {lowest: min(temperature)}

  tank_low:
    from: tank
    when: depth_m < 0.4
    clear: depth_m > 0.6
    message: "{key} is down to {depth_m} m"

  # The counter starts again from 0 when a device rejoins, and that is no loss.
  frames_lost:
    from: probe
    when: f_cnt - prev.f_cnt > 3
    message: "{key} has lost frames; its best signal is now {rssi} dBm"

  probe_quiet:
    from: probe
    silent_for: 15m
