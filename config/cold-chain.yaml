# Each fridge has a temperature probe and, from another maker, a door sensor. Limits come from a
# spreadsheet. The team's chat hears of everything; at night, what nobody acknowledges is paged.
#
#   headwater demo cold-chain

name: cold-chain
kafka: {servers: "${KAFKA:-127.0.0.1:9092}", partitions: 2}
web: {listen: "${WEB:-127.0.0.1:6066}"}
edge: {id: shop, spool: {path: data/cold-chain/spool.db}}

schedules:
  night: {zone: Europe/London, hours: "${NIGHT_HOURS:-20:00-07:00}"}

sources:
  probes:
    type: tcp
    listen: ${TCP_LISTEN:-127.0.0.1:5005}
  doors:
    type: mqtt
    url: ${MQTT_URL:-mqtt://127.0.0.1:1883}
    topics: ["doors/+"]

lookups:
  limits:                               # Save the spreadsheet, and the new limits apply at once.
    file: cold-chain/limits.csv
    key: fridge
    fields:
      site: str
      max: {type: float, from: Max (C)}
    default: {max: 5}

feeds:
  probe:
    from: probes
    key: id
    time: ts
    fields: {id: str, temp: float}
    enrich: {limit: {lookup: limits, by: id}}

  door:                                 # It names its fridge only in the topic.
    from: doors
    match: "doors/{fridge}"
    key: fridge
    time: ts
    fields: {contact: bool}
    set: {open: not contact}

rules:
  too_warm:
    from: probe
    when: temp > limit.max
    for: 5m
    clear: temp < limit.max - 1
    severity: critical
    message: "{key} is at {temp} C, and its limit is {limit.max} C"
    labels: {site: limit.site}
    track: {peak: max(temp)}

  # The sensor says "open" only once. The condition holds until it says otherwise.
  door_left_open:
    from: door
    when: open
    for: 2m
    message: "The door of {key} has been left open"

  # Two feeds with the same keys. Warm behind a shut door is a job for an engineer.
  cooling_failed:
    from: [probe, door]
    when: probe.temp > probe.limit.max and not door.open
    for: 8m
    message: "{key} is warm although its door is shut"

  # `expect` also catches a fridge in the spreadsheet that has never reported.
  probe_quiet:
    from: probe
    silent_for: 1m
    expect: limits

sinks:
  # Any Apprise URL will do, such as slack://TOKEN/#fridges or pagerduty://KEY@API.
  chat:
    type: notify
    from: alerts
    url: ${CHAT_URL:-json://127.0.0.1:8099/chat}

  on_call:
    type: notify
    from: alerts
    where: severity == 'critical'
    url: ${PAGER_URL:-json://127.0.0.1:8099/pager}
    during: night
    after: ${PAGE_AFTER:-15m}
    repeat: ${PAGE_REPEAT:-30m}
