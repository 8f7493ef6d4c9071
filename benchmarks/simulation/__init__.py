"""The real loop, scheduler and admission on a virtual clock, with stand-ins for the device and the threads."""
