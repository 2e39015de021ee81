"""The rules stage: readings in; window rows, alerts and each device's last reading out."""
