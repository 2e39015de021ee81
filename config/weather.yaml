# Three public feeds, polled. Each poll mostly repeats the one before, and these formats know
# their own repeats, so every observation and advisory is read once.
#
#   headwater demo weather

name: weather
kafka: {servers: "${KAFKA:-127.0.0.1:9092}", partitions: 2}
web: {listen: "${WEB:-127.0.0.1:6066}"}
edge: {id: office, spool: {path: data/weather/spool.db}}

sources:
  noaa:
    # https://forecast.weather.gov/xml/current_obs/all_xml.zip, every 1h.
    type: poll
    url: ${NOAA_URL:-http://127.0.0.1:8099/all_xml.zip}
    every: ${NOAA_EVERY:-10s}
  metars:
    # https://aviationweather.gov/data/cache/metars.cache.csv.gz, every 5m.
    type: poll
    url: ${METAR_URL:-http://127.0.0.1:8099/metars.cache.csv.gz}
    every: ${METAR_EVERY:-10s}
  advisories:
    # https://travel.state.gov/_res/rss/TAsTWs.xml, every 1h.
    type: poll
    url: ${ADVISORIES_URL:-http://127.0.0.1:8099/advisories.xml}
    every: ${ADVISORIES_EVERY:-5s}

feeds:
  station:  {from: noaa, format: noaa}
  airport:  {from: metars, format: metar}
  advisory: {from: advisories, format: rss}

rules:
  gale:
    from: station
    when: wind_mph >= 32
    clear: wind_mph < 25
    message: "{location} has wind of {wind_mph:.0f} mph"

  fogged_in:
    from: airport
    when: foggy and visibility_statute_mi < 0.5
    message: "{key} has fog, and {visibility_statute_mi} miles of visibility"

  daily:
    from: station
    window: {tumbling: 1d}
    compute: {low: min(temp_c), high: max(temp_c), strongest_wind: max(wind_mph)}

sinks:
  # Any Apprise URL will do, such as slack://TOKEN/#travel.
  chat:
    type: notify
    from: advisory
    url: ${CHAT_URL:-json://127.0.0.1:8099/chat}
    title: "{title}"
    message: "{link}"
