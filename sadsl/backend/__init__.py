"""From a program to machine code that advances a block of runs, one in each vector lane."""
