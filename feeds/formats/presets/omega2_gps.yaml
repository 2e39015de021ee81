# The output of `ubus call gps info` on an Onion Omega2. It names neither the device nor the time.
key: coalesce(meta.topic, meta.source)
fields:
  signal: {type: bool, default: true}     # false, alone, before the first fix
  age: int                                # seconds since the fix; the position repeats meanwhile
  latitude: float
  longitude: float
  elevation: float                        # m
  course: float                           # degrees
  speed: {type: float, missing: [N, K]}   # km/h; old firmware sends NMEA's unit letter
  satellites: int
  HDOP: float
