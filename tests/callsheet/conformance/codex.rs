//! The real Codex.
