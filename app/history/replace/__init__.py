"""`replay --replace`: a stretch of a sink's table or folder, made again from Kafka."""
