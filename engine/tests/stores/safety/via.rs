//! Compacting by way of another disk.
