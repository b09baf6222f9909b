"""What an operator does around a sweep: fetch, doctor, dry run and compaction."""
