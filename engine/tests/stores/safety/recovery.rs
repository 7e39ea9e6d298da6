//! A kill, and then a second mishap.
