//! What the library has to say before a run begins.

use std::sync::Arc;

/// Something that the user may want to know. It is never an error.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Notice<'a> {
    /// One line of text.
    Note(&'a str),
    /// A model's file is being downloaded.
    Download {
        /// The file's name.
        file: &'a str,
        /// Bytes that have arrived.
        done: u64,
        /// Its size, if known. `done` equals this in the last notice for a file.
        total: Option<u64>,
    },
}

pub(crate) type Notifier = Arc<dyn Fn(Notice<'_>) + Send + Sync>;
