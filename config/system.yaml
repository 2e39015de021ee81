# Headwater's own health is a feed named `system`, so ordinary rules can watch it. Copy these
# into any config. A dead edge, a broken source, lost data and unreadable messages raise built-in
# alerts already: the demo's garbage shows the built-in `dead_letters` beside `dead_letter_flood`.
#
#   headwater demo system

name: system
kafka: {servers: "${KAFKA:-127.0.0.1:9092}", partitions: 2}
web: {listen: "${WEB:-127.0.0.1:6066}"}
edge: {id: substation, spool: {path: data/system/spool.db}}

sources:
  meters:
    type: tcp
    listen: ${TCP_LISTEN:-127.0.0.1:5005}

feeds:
  meter:
    from: meters
    key: id
    time: ts
    fields: {id: str, watts: float}

rules:
  # Connected, but nothing comes: a wrong topic, say, or a firewall.
  source_quiet:
    from: system
    where: kind == 'source'
    when: listening and rate == 0
    for: 30s
    message: "{source} on {edge} is listening, but nothing arrives"

  spool_filling:
    from: system
    where: kind == 'edge'
    when: spool_percent > 50
    clear: spool_percent < 10
    message: "The spool of {edge} is {spool_percent:.0f}% full"

  disk_filling:
    from: system
    where: kind == 'edge'
    when: disk_free_bytes < 500e6
    clear: disk_free_bytes > 1e9
    severity: critical
    message: "{edge} has {disk_free_bytes / 1e6:.0f} MB of disk left"

  # A large lag that is shrinking is only a backlog being worked off.
  falling_behind:
    from: system
    where: kind == 'worker'
    window: {sliding: 2m}
    compute: {behind: min(lag), growth: rate(lag)}
    when: behind > 1000 and growth > 0
    message: "{key} is over {behind} records behind, and losing {growth:.0f} more a second"

  # One dead letter is a bad message. A flood is a bad release.
  dead_letter_flood:
    from: system
    where: kind == 'worker'
    window: {sliding: 1m}
    compute: {dead_letters: sum(dead)}
    when: dead_letters > 50
    severity: critical
    message: "{dead_letters} dead letters in a minute; `headwater dead` lists them"
