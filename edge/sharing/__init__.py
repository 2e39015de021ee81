"""One reader for a broker, table, URL or folder that several edges reach.

`places` says what a source reads. An edge claims that on its machine (`machine`) and, if it lies
elsewhere, in Kafka (`fleet`). `turns` decides from those claims when an edge reads.
"""
