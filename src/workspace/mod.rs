//! Git worktrees for children.
