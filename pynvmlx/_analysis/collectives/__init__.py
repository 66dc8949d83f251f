"""Communication between ranks: its launches, and their matches on the other ranks."""
