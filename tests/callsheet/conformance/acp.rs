//! Real ACP agents.
