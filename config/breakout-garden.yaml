# A Raspberry Pi with a Pimoroni Breakout Garden writes all its sensors as one line of JSON.
# Its uplink is dear, so only alarms leave the Pi. Each sensor then gets a topic of its own,
# and the webcam's pictures are sent only if a model on the Pi sees somebody in them.
#
#   headwater demo breakout-garden
#
# The Pi ships to the site's router, and that to an edge in the cloud, beside Kafka. The demo runs
# all three from this file. With no variables set, the Pi ships straight to Kafka.
#
#   EDGE=cloud                               headwater edge -c breakout-garden.yaml
#   EDGE=router UPLINK=http://127.0.0.1:9444 headwater edge -c breakout-garden.yaml
#               UPLINK=http://127.0.0.1:9443 headwater edge -c breakout-garden.yaml

name: breakout-garden
kafka: {servers: "${KAFKA:-127.0.0.1:9092}", partitions: 2}
web: {listen: "${WEB:-127.0.0.1:6066}"}
edge:
  id: ${EDGE:-greenhouse}
  spool: {path: "data/breakout-garden/${EDGE:-greenhouse}.db"}
  uplink: {url: "${UPLINK:-}"}

sources:
  # Between real machines these two need `tls` and `auth`, as docs/fleet.md shows.
  pis: {type: relay, listen: "127.0.0.1:9443", edges: [router]}
  sites: {type: relay, listen: "127.0.0.1:9444", edges: [cloud]}
  board:
    type: tcp
    edges: [greenhouse]
    listen: ${TCP_LISTEN:-127.0.0.1:5005}
  camera:
    type: file
    edges: [greenhouse]
    path: data/breakout-garden/camera/
    after: delete                       # Once the picture is safe in the spool.

lookups:
  alarms:                               # Edit it while the edge runs, or give a `url` instead.
    file: breakout-garden/alarms.csv
    key: host
    fields: {max_cpu: float, max_humidity: float, max_temp: float, min_distance: int}
    default: {max_cpu: 80, max_humidity: 60, max_temp: 30, min_distance: 300}

feeds:
  garden:
    from: board
    format: breakout_garden
    enrich: {alarm: {lookup: alarms, by: host}}
    edge_filter: >-
      cputemp > alarm.max_cpu
      or bme680_humidity > alarm.max_humidity
      or bme680_tempc > alarm.max_temp
      or 0 < VL53L1X_distance_in_mm < alarm.min_distance
    topic: false

  bme680:
    from: garden
    select: [host, bme680_tempc, bme680_tempf, bme680_humidity, bme680_pressure]
    topic: bme680
  bh1745:
    from: garden
    select: [host, BH1745_red, BH1745_green, BH1745_blue, BH1745_clear]
    topic: bh1745
  lsm303d:
    from: garden
    select: [host, accel_x, accel_y, accel_z, mag_x, mag_y, mag_z]
    topic: lsm303d
  vl53l1x:
    from: garden
    select: [host, VL53L1X_distance_in_mm]
    topic: vl53l1x
  ltr559:
    from: garden
    select: [host, ltr559_lux, ltr559_prox]
    topic: ltr559

  picture:
    from: camera
    format: raw
    key: meta.edge
    # This model is a toy of 6 kB, which scripts/example_models.py trains on the simulator's own
    # drawings. It would not know a real person, so put your own model in its place.
    enrich:
      seen:
        model: breakout-garden/visitors.onnx
        input: content
        labels: breakout-garden/labels.txt
    edge_filter: seen.label == 'person'   # A picture that cannot be read is sent too.

rules:
  # No reading ever says that all is well again, so an alarm is a burst with an end.
  damp_spells:
    from: garden
    where: bme680_humidity > alarm.max_humidity
    window: {session: 10s}
    compute: {seconds: count(), peak: max(bme680_humidity)}

  # Three close readings within five seconds are somebody, and not a passing moth.
  visitor:
    from: garden
    pattern:
      - {step: near, when: 0 < VL53L1X_distance_in_mm < alarm.min_distance, times: 3}
    within: 5s
    severity: info
    message: "Something is {near.VL53L1X_distance_in_mm} mm from {key}"

sinks:
  pictures:
    type: files
    from: picture
    format: raw
    path: data/breakout-garden/pictures
    name: "{name}"
    max_age: 5s
