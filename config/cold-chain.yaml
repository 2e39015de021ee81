# A supermarket chain. Each fridge has a temperature probe and a door sensor, and each shop has an
# electricity meter. Limits and contacts come from two spreadsheets. Head office's chat hears of
# everything, a shop is paged for what is critical there, and the inspector gets a file each day.
# A door that is left open sounds a buzzer in the shop.
#
#   headwater demo cold-chain

name: cold-chain
kafka: {servers: "${KAFKA:-127.0.0.1:9092}", partitions: 2}
web: {listen: "${WEB:-127.0.0.1:6066}"}

# Every shop runs an edge with this file and its own SHOP. In the demo, one edge hears them all.
edge:
  id: ${SHOP:-high-street}
  tags: {shop: "${SHOP:-high-street}"}  # Alerts about the edge itself then reach the shop too.
  spool: {path: "data/cold-chain/${SHOP:-high-street}.db"}
  silent_after: ${DARK_AFTER:-1m}

schedules:
  defrost: {zone: Europe/London, hours: ["02:00-02:30", "14:00-14:30"]}
  night: {zone: Europe/London, hours: "${NIGHT_HOURS:-20:00-07:00}"}

sources:
  probes:
    type: tcp
    listen: ${TCP_LISTEN:-127.0.0.1:5005}
  sensors:
    type: mqtt
    url: ${MQTT_URL:-mqtt://127.0.0.1:1883}
    topics: ["doors/+", "meters/+"]

lookups:                                # Save a spreadsheet, and the change applies at once.
  fridges:
    file: cold-chain/fridges.csv
    key: fridge
    fields: {shop: str, kind: str, max: {type: float, from: Max (C)}}
    default: {kind: chiller, max: 5}
  shops:
    file: cold-chain/shops.csv
    key: shop
    fields: {name: str, zone: {type: str, from: Time zone}, contact: str}
    default: {zone: Europe/London}

feeds:
  probe:
    from: probes
    key: id
    time: ts
    fields: {id: str, temp: float}
    enrich:
      fridge: {lookup: fridges, by: id}
      shop: {lookup: shops, by: fridge.shop}
      neighbours: {latest: shop_chillers, by: fridge.shop, max_age: 15m}

  door:                                 # It names its fridge only in the topic.
    from: sensors
    match: "doors/{id}"
    key: id
    time: ts
    fields: {contact: bool}
    enrich: {fridge: {lookup: fridges, by: id}}
    set: {open: not contact}

  meter:
    from: sensors
    match: "meters/{id}"
    key: id
    time: ts
    fields: {kwh: float}                # A running total, which starts again in a new meter.
    enrich: {shop: {lookup: shops, by: id}}

rules:
  # A warning, which becomes critical if the fridge goes on warming.
  too_warm:
    from: probe
    where: fridge.kind == 'chiller'
    when: temp > fridge.max
    for: 5m
    clear: temp < fridge.max - 1
    severity: {warning: true, critical: temp > fridge.max + 4}
    message: "{key} is at {temp} C, and its limit is {fridge.max} C"
    labels: {shop: fridge.shop}
    track: {peak: max(temp)}

  # Freezers warm up twice a day on purpose. One that stays warm afterwards has not.
  thawing:
    from: probe
    where: fridge.kind == 'freezer'
    when: temp > fridge.max
    for: 10m
    except: defrost
    severity: critical
    labels: {shop: fridge.shop}

  # The window must span a few of the compressor's cycles, or each upswing looks like a failure.
  warm_soon:
    from: probe
    where: fridge.kind == 'chiller'
    window: {hopping: 90m, every: 5m}
    compute: {ahead: "forecast(temp, 3600)", seen: coverage()}
    when: ahead > fridge.max and temp <= fridge.max and seen > 0.9
    clear: ahead < fridge.max - 1
    message: "{key} is at {temp} C, and heading for {ahead:.1f} C in an hour"
    labels: {shop: fridge.shop}

  # These rows are the feed's `neighbours`. A hot day warms them all, and a failing fridge only one.
  shop_chillers:
    from: probe
    where: fridge.kind == 'chiller'
    by: fridge.shop
    window: {tumbling: 5m}
    compute: {temp: median(temp)}

  unlike_neighbours:
    from: probe
    where: fridge.kind == 'chiller' and neighbours is not None    # In a backlog there may be none.
    when: temp > neighbours.temp + 3
    for: 15m
    clear: temp < neighbours.temp + 1.5
    message: "{key} is at {temp} C, and the shop's chillers at {neighbours.temp:.1f} C"
    labels: {shop: fridge.shop}

  # No limit to set: it learns each fridge's own normal, defrosts included, over its first days.
  out_of_character:
    from: probe
    unusual: temp
    labels: {shop: fridge.shop}

  # The sensor says "open" only once. The condition holds until it says otherwise.
  door_left_open:
    from: door
    when: open
    for: 2m
    message: "The door of {key} has been left open"
    labels: {shop: fridge.shop}

  # Two feeds with the same keys. Warm behind a shut door is a job for an engineer.
  cooling_failed:
    from: [probe, door]
    when: probe.fridge.kind == 'chiller' and probe.temp > probe.fridge.max and not door.open
    for: 8m
    message: "{key} is warm although its door is shut"
    labels: {shop: fridge.shop}

  # `expect` also catches a fridge in the spreadsheet that has never reported. After these two
  # minutes a reading is stale too: it cannot fire `too_warm`, and it leaves a gap in `coverage`.
  probe_quiet:
    from: probe
    silent_for: ${QUIET_AFTER:-2m}
    expect: fridges
    labels: {shop: fridge.shop}

  # If the cut takes the edge down too, the built-in `edge_silent` fires in place of this.
  power_lost:
    from: probe
    by: fridge.shop
    silent_for: ${DARK_AFTER:-1m}
    severity: critical
    message: "No fridge at {key} is reporting, so the power may be off"
    labels: {shop: key}

  # From midnight to midnight in each shop's own zone. `day` is the date at noon.
  energy:
    from: meter
    window: {calendar: day, zone: "{shop.zone}"}
    compute: {day: date(start + 12 * 3600), kwh: increase(kwh)}

  # With `coverage`, a day with no readings has a row too.
  compliance:
    from: probe
    window: {calendar: day, zone: "{shop.zone}"}
    compute:
      day: date(start + 12 * 3600)
      min_c: min(temp)
      max_c: max(temp)
      minutes_out: duration(temp > fridge.max) / 60
      coverage: coverage()
      status: "'missing' if count() == 0 else 'incomplete' if coverage < 0.95 else 'complete'"

# One page for a power cut. What follows from it is held until ten minutes after the power is back.
inhibit:
  - while: [power_lost, edge_silent]
    hold: [too_warm, thawing, warm_soon, unlike_neighbours, out_of_character, cooling_failed,
           probe_quiet, source_down]
    same: [shop]
  - {while: power_lost, hold: edge_silent, same: [shop]}          # The edge's battery runs out.

sinks:
  # Any Apprise URL will do, such as slack://TOKEN/#fridges or pagerduty://KEY@API.
  chat:
    type: notify
    from: alerts
    url: ${CHAT_URL:-json://127.0.0.1:8099/chat}

  shop:
    type: notify
    from: alerts
    where: severity == 'critical'
    to: {lookup: shops, by: labels.shop, column: contact}
    url: ${HEAD_OFFICE_URL:-json://127.0.0.1:8099/head-office}    # For an alert of no shop.

  # At night, what nobody acknowledges goes to the engineer on call.
  on_call:
    type: notify
    from: alerts
    where: severity == 'critical'
    url: ${PAGER_URL:-json://127.0.0.1:8099/pager}
    during: night
    after: ${PAGE_AFTER:-15m}
    repeat: ${PAGE_REPEAT:-30m}

  # The shop's own edge sounds this, so it works while the line to head office is down.
  buzzer:
    type: mqtt
    from: door_left_open
    run_on: edge
    url: ${MQTT_URL:-mqtt://127.0.0.1:1883}
    topic: "buzzers/{key}"
    message: "{'on' if state == 'firing' else 'off'}"
    retain: true                        # A buzzer that restarts learns whether to sound.

  inspector: {type: files, from: compliance, format: csv, path: data/cold-chain/compliance}
  bills: {type: sql, from: energy, url: "sqlite:///data/cold-chain/energy.db", upsert: id}
