"""What the package asks of the machine: files, memory, random states and threads."""
