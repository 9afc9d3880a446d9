//! A subprocess adapter.
