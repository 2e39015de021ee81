"""Sources, the spool and the uplink to Kafka."""

import logging

log = logging.getLogger("headwater.edge")
