"""What the views keep of Kafka, and how it is kept up to date."""
