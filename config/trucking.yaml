# Trucks report over MQTT, and their trailers over TCP. Each report takes the weather of the
# nearest NOAA station and the traffic on its route, and goes out as Avro.
#
#   headwater demo trucking

name: trucking
kafka: {servers: "${KAFKA:-127.0.0.1:9092}", partitions: 4}
web: {listen: "${WEB:-127.0.0.1:6066}"}
edge: {id: depot, spool: {path: data/trucking/spool.db}}

sources:
  trucks:
    type: mqtt
    url: ${MQTT_URL:-mqtt://127.0.0.1:1883}
    topics: ["trucks/#"]
  trailers:
    type: tcp
    listen: ${TCP_LISTEN:-127.0.0.1:5005}
  noaa:
    # For real weather, poll https://forecast.weather.gov/xml/current_obs/all_xml.zip every 1h.
    type: poll
    url: ${NOAA_URL:-http://127.0.0.1:8099/all_xml.zip}
    every: ${NOAA_EVERY:-15s}

feeds:
  stations:
    from: noaa
    format: noaa

  # Both kinds of record arrive on the same topics. Each feed takes those that fit its format.
  traffic:
    from: trucks
    format: trucking.traffic
    topic: trucking_data_traffic
    schema: trucking/traffic.avsc

  truck:                                # Keyed by driver, since drivers change trucks.
    from: trucks
    format: trucking.truck
    enrich:
      sky:
        nearest: stations
        at: [latitude, longitude]
        max_distance: 80km
        max_age: 2h
        select: [station_id, weather, foggy, rainy, windy]
      jam: {latest: traffic, by: routeId, max_age: 20s, select: [congestionLevel]}
    set:
      # The topic's readers want 0 or 1. Rules can still tell "unknown" by `sky.foggy is None`.
      foggy: int(coalesce(sky.foggy, 0))
      rainy: int(coalesce(sky.rainy, 0))
      windy: int(coalesce(sky.windy, 0))
    topic: trucking_data_truck_enriched
    schema: trucking/truck_enriched.avsc

  joined:                               # A truck with no recent traffic is kept, with a null.
    from: truck
    set: {congestionLevel: jam.congestionLevel}
    topic: trucking_data_joined
    schema: trucking/joined.avsc

  trailer:
    from: trailers
    format: json
    key: id
    time: ts
    fields: {id: str, temp: float}

rules:
  # A threshold. `for` ignores an overtake, and `clear` keeps the alert from flapping.
  too_fast:
    from: truck
    when: speed > 95
    for: 10s
    clear: speed < 85
    severity: critical
    message: "{driverName} is doing {speed} mph"
    labels: {route: routeName}
    track: {top_speed: max(speed)}

  # A window. Every row goes to trucking.windows, and those that meet `when` raise an alert.
  speeding:
    from: truck
    window: {tumbling: 3m}
    compute:
      mean_speed: mean(speed)
      violations: count(eventType != 'Normal')
    when: mean_speed > 80
    message: "Driver {key} averaged {mean_speed:.0f} mph over three minutes"

  # A pattern: drifts twice, does not pull over, and then speeds up in fog.
  reckless:
    from: truck
    pattern:
      - {step: drift, when: eventType == 'Lane Departure', times: 2}
      - {not: speed < 40}
      - {step: fast, when: speed > drift.speed + 10 and sky.foggy}
    within: 2m
    severity: critical
    message: "{fast.driverName} drifted twice, then sped up to {fast.speed} mph in fog"

  # With no `when`, a window only gives rows.
  driver_stats:
    from: truck
    window: {last: 10}
    compute:
      averageSpeed: mean(speed)
      totalFog: sum(foggy)
      totalRain: sum(rainy)
      totalWind: sum(windy)
      totalViolations: count(eventType != 'Normal')
    topic: trucking_data_driverstats

  trailer_warm:
    from: trailer
    when: temp > 8
    for: 1m
    clear: temp < 7
    message: "{key} is at {temp} C"

  trailer_quiet:
    from: trailer
    silent_for: 2m
