"""Rebuilds an edited rule's state from stored readings, while the other rules go on. Pure.

    history                        the edit                      now
    ----|-----------------------------|---------------------------|---->
        a second engine starts here   it takes over what the old  its state and outputs join
        and sends nothing             rule had told (handover.py) the partition's engine

Nothing is sent or stored until the end, so after a crash the rebuild simply starts again.
"""
