# Vans carry an Onion Omega2 with a GPS board, which publishes the output of
# `ubus call gps info`. It has no clock and no name, so the topic is its key.
#
#   headwater demo gps

name: gps
kafka: {servers: "${KAFKA:-127.0.0.1:9092}", partitions: 2}
web: {listen: "${WEB:-127.0.0.1:6066}"}
edge: {id: garage, spool: {path: data/gps/spool.db}}

sources:
  trackers:
    type: mqtt
    url: ${MQTT_URL:-mqtt://127.0.0.1:1883}
    topics: ["gps/+"]

feeds:
  van:
    from: trackers
    match: "gps/{van}"
    format: omega2_gps
    key: van

rules:
  # Without a signal, the board repeats its last position. Only `age` gives it away.
  fix_lost:
    from: van
    when: age > 10
    message: "{key} was last seen at {latitude:.4f}, {longitude:.4f}"

  too_fast:
    from: van
    where: age <= 10
    when: speed > 115
    for: 5s
    clear: speed < 105
    message: "{key} is doing {speed:.0f} km/h"
    track: {top_speed: max(speed)}

  # A trip ends when the van has stood still for five minutes.
  trips:
    from: van
    where: speed > 3 and age <= 10
    window: {session: 5m}
    compute:
      mean_speed: mean(speed)
      top_speed: max(speed)
