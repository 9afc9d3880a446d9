//! One suite that every runner must pass.
