//! A run file that any thread may read, opened when the first does.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use super::RunFile;
use crate::error::Result;

#[derive(Clone)]
pub struct SharedFile(Arc<(PathBuf, Mutex<Option<RunFile>>)>);

impl SharedFile {
    pub fn new(path: PathBuf) -> Self {
        Self(Arc::new((path, Mutex::default())))
    }

    pub fn read<T>(&self, read: impl FnOnce(&RunFile) -> Result<T>) -> Result<T> {
        let (path, file) = &*self.0;
        match &mut *file.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(file) => read(file),
            closed => read(closed.insert(RunFile::open(path)?)),
        }
    }
}
