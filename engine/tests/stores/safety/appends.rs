//! A line that is added to a transcript as it goes is never lost.
