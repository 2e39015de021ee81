# Follows a table that another application keeps changing. Each changed row is geocoded, routed
# by its kind, and upserted into a table of its own.
#
#   headwater demo sql-changes

name: sql-changes
kafka: {servers: "${KAFKA:-127.0.0.1:9092}", partitions: 2}
web: {listen: "${WEB:-127.0.0.1:6066}"}
edge: {id: office, spool: {path: data/sql-changes/spool.db}}

sources:
  dispatch:
    type: sql
    url: ${SOURCE_DB:-sqlite:///data/sql-changes/dispatch.db}       # Or postgresql://USER@HOST/DB.
    table: jobs
    cursor: changed_at                  # Rows may share a value; none is missed.
    every: 2s

feeds:
  job:
    from: dispatch
    key: id
    time: changed_at
    fields: {id: int, kind: str, town: str, status: str}
    enrich:
      place:
        http: ${GEOCODER:-http://127.0.0.1:8099/geocode}?q={town}
        fields: {lat: float, lon: float}
        cache: 30d
        rate: 5                         # Requests a second.
    set: {latitude: place.lat, longitude: place.lon}
    select: [id, kind, town, status, latitude, longitude]

  delivery: {from: job, where: kind == 'delivery'}
  repair:   {from: job, where: kind == 'repair'}

rules:
  failed:
    from: job
    when: status == 'failed'
    message: "The {kind} in {town} has failed"

  overdue:
    from: job
    when: status == 'open'
    for: 4h
    message: "The {kind} in {town} has been open for four hours"

sinks:
  deliveries: {type: sql, from: delivery, url: "${DB:-sqlite:///data/sql-changes/map.db}", upsert: [id]}
  repairs:    {type: sql, from: repair,   url: "${DB:-sqlite:///data/sql-changes/map.db}", upsert: [id]}
