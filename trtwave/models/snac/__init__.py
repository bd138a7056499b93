"""The decoder of SNAC, a codec whose codebooks run at several rates."""
