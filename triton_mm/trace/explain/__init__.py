"""The classic questions, each answered by running a small kernel: a .cu file, and the module that runs it."""
