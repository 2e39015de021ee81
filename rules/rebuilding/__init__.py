"""Rebuilds an edited rule's state from stored readings, while the other rules go on. Pure.

    history                        the edit                      now
    ----|-----------------------------|---------------------------|---->
        a second engine starts here   it takes over what the old  its state and outputs join
        and sends nothing             rule had told (handover.py) the partition's engine

Nothing is sent or stored until the end, so after a crash the rebuild simply starts again.

One that has made many outputs since the edit does not keep them all in memory. It sends them at a
*checkpoint*, in a transaction that stores its state as the paused rule's and moves the pause up to
there. What follows a crash is then like an edit that changed nothing.
"""
