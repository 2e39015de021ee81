# Happy Bubbles gateways, one to a room, report the Bluetooth beacons that they hear.
# Which room is each beacon in, and how many are in each room?
#
#   headwater demo beacons

name: beacons
kafka: {servers: "${KAFKA:-127.0.0.1:9092}", partitions: 2}
web: {listen: "${WEB:-127.0.0.1:6066}"}
edge: {id: office, spool: {path: data/beacons/spool.db}}

sources:
  sightings:
    type: mqtt
    url: ${MQTT_URL:-mqtt://127.0.0.1:1883}
    topics: ["happy-bubbles/ble/#"]
  gateways:                             # Each reports its health on a topic that is just its name.
    type: mqtt
    url: ${MQTT_URL:-mqtt://127.0.0.1:1883}
    topics: [lobby, workshop, store]

feeds:
  # A gateway publishes each beacon twice, and passing phones too. This feed has each beacon
  # once, and no phones.
  sighting:
    from: sightings
    format: happy_bubbles

  ibeacon:
    from: sighting
    where: beacon_type == 'ibeacon'
    select: [hostname, mac, rssi, uuid, major, minor, tx_power]

  eddystone:
    from: sighting
    where: beacon_type == 'eddystone'
    select: [hostname, mac, rssi, namespace, instance_id, tx_power]

  gateway:
    from: gateways
    format: {happy_bubbles: {status: true}}

rules:
  # Near a wall, the louder gateway changes from one sighting to the next. Adding up each
  # gateway's signal over 20 seconds gives an answer that holds still.
  presence:
    from: sighting
    window: {hopping: 20s, every: 5s}
    compute:
      room: top(hostname, 100 + rssi)
      sightings: count()

  # One rule's rows are the next rule's readings.
  moved:
    from: presence
    where: sightings >= 10
    changed: room
    severity: info
    message: "{key} went from the {prev.room} to the {room}"

  occupancy:
    from: presence
    by: room
    window: {tumbling: 5s}
    compute: {beacons: count()}

  # If a whole gateway fails, one alert names it, and not every beacon that it heard.
  missing:
    from: sighting
    silent_for: 45s
    via: hostname

sinks:
  # `headwater ddl ibeacons` prints the statement that makes a Hive table of the folder.
  ibeacons:   {type: files, from: ibeacon,   format: orc, path: data/beacons/ibeacons,   max_age: 20s}
  eddystones: {type: files, from: eddystone, format: orc, path: data/beacons/eddystones, max_age: 20s}
  gateways:   {type: files, from: gateway,   format: orc, path: data/beacons/gateways,   max_age: 20s}
