"""Throwaway servers and real processes, for the system tests, the soak and the benchmarks."""
