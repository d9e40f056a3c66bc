"""What the dispatcher needs to record ops into a program. `static` builds on it."""
