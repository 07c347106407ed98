"""All that can be refused before a job starts. Each check also pins down what the spec left open."""
