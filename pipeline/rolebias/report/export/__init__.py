"""Results in the forms that other tools read. Each format imports its own library."""
