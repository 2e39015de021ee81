# Couriers' phones run OwnTracks, some in HTTP mode and some over MQTT. A table keeps each
# phone's last position, and an alert reports each zone that it enters or leaves.
#
#   headwater demo owntracks

name: owntracks
kafka: {servers: "${KAFKA:-127.0.0.1:9092}", partitions: 2}
web: {listen: "${WEB:-127.0.0.1:6066}"}
edge: {id: office, spool: {path: data/owntracks/spool.db}}

sources:
  posts:
    # To let real phones in, listen on 0.0.0.0:9179, and add `auth` and `tls`.
    type: http
    listen: ${HTTP_LISTEN:-127.0.0.1:9179}
    reply: "[]"
  broker:
    type: mqtt
    url: ${MQTT_URL:-mqtt://127.0.0.1:1883}
    topics: ["owntracks/+/+"]

lookups:
  zones: {geojson: owntracks/zones.geojson}

feeds:
  phone:
    from: [posts, broker]
    format: owntracks
    enrich: {zone: {geofence: zones, at: [lat, lon]}}
    set: {place: "coalesce(zone.name, 'road')"}
    # A fix from a cell tower can be kilometres out, and would "leave" any zone.
    where: coalesce(acc, 0) <= 200
    select: [lat, lon, acc, vel, batt, place]

rules:
  crossed:
    from: phone
    changed: place
    severity: info
    message: "{key} {'left the ' + prev.place if place == 'road' else 'entered the ' + place}"

  battery_low:
    from: phone
    when: batt < 15
    clear: batt > 25
    message: "{key} has {batt:.0f}% left"

sinks:
  # Phones queue fixes while offline. An old one that arrives late never replaces a newer one.
  last_positions:
    type: sql
    from: phone
    url: ${DB:-sqlite:///data/owntracks/phones.db}      # Or postgresql://USER@HOST/DATABASE.
    upsert: [key]
