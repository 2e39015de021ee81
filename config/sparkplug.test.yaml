# headwater test -c config/sparkplug.yaml

tests:
  - name: hot for two minutes behind a door that said "shut" once
    rules: [too_hot]
    input:
      - {feed: plant, data: &oven {group: bakery, node: line-1, device: oven}, every: 1m, series: {temp: 220 255x3 240}}
      - {feed: plant, at: 1s, data: {<<: *oven, door_open: false}}
    alerts:
      - {key: bakery/line-1/oven, state: firing, time: 3m}
      - {key: bakery/line-1/oven, state: resolved, time: 4m}

  - name: a gateway's messages, from its birth to its death
    input:
      # Session 3 is born, with an oven at 220 whose temperature has the alias 1.
      - {feed: plant, topic: spBv1.0/bakery/NBIRTH/line-1, payload_base64: CIDQ6ra3MxILCgViZFNlcSAEWAMYAA==}
      - feed: plant
        topic: spBv1.0/bakery/DBIRTH/line-1/oven
        payload_base64: CIDQ6ra3MxIdChJab25lIDEvVGVtcGVyYXR1cmUQASAJZQAAXEMSEQoJRG9vciBPcGVuEAIgC3AAGAE=
      # Alias 1 is 251.5, and two sequence numbers have been skipped.
      - {feed: plant, at: 1m, topic: spBv1.0/bakery/DDATA/line-1/oven, payload_base64: COCk7ra3MxIHEAFlAIB7QxgE}
      # The will of session 2 comes late, and then that of session 3.
      - {feed: plant, at: 90s, topic: spBv1.0/bakery/NDEATH/line-1, payload_base64: EgsKBWJkU2VxIARYAg==}
      - {feed: plant, at: 2m, topic: spBv1.0/bakery/NDEATH/line-1, payload_base64: EgsKBWJkU2VxIARYAw==}
    readings:
      - {feed: oven, time: 0s, data: {temp: 220, door_open: false, online: true}}
      - {feed: oven, time: 1m, data: {temp: 251.5, door_open: false, missed: 2}}
      - {feed: oven, time: 2m, data: {online: false}}
    alerts:
      - {rule: messages_lost, state: firing, time: 1m}
      - {rule: messages_lost, state: resolved, time: 2m}
      - {rule: oven_offline, key: bakery/line-1/oven, state: firing, time: 2m}
