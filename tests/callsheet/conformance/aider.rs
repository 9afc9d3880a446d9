//! The real aider.
