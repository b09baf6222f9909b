"""An output folder: request shards, stored responses and published tables."""
