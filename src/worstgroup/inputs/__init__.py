"""What the user gave: arrays, frames, tables and stores, read into one `Data`."""
