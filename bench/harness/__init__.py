"""What bench/run does. Subjects say where a program runs, and suites say what is measured."""
