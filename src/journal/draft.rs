//! A run file in the making. It gets its real name only once it is whole and on disk, so bad input
//! or a crash leaves no half of a run behind.

use std::fs;
use std::path::PathBuf;

use rusqlite::Connection;

use super::store::private_file;
use super::{APPLICATION_ID, FORMAT, Ownership, RunFile, SCHEMA, cannot_write, insert};
use crate::domain::entry::Entry;
use crate::domain::text::Json;
use crate::error::Result;

pub struct Draft {
    db: Connection,
    files: Unfinished,
}

/// Deletes what there is of the run, unless it was finished.
struct Unfinished(PathBuf);

impl Drop for Unfinished {
    fn drop(&mut self) {
        if fs::remove_file(&self.0).is_ok() {
            let _ = fs::remove_file(self.0.with_extension("lock"));
        }
    }
}

impl Draft {
    pub fn new(run: &Ownership) -> Result<Self> {
        let files = Unfinished(run.path.with_extension("draft"));
        private_file(&files.0).map_err(|error| cannot_write(&files.0, error))?;
        let create = || {
            let db = Connection::open(&files.0)?;
            // A 4 KB page would hold only one typical tool result, and waste the rest.
            db.execute_batch(&format!(
                "PRAGMA page_size = 8192; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
                 BEGIN; PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT};
                 {SCHEMA}"
            ))?;
            db.execute("INSERT INTO run (id) VALUES (?)", [&run.id]).map(|_| db)
        };
        let db = create().map_err(|error| cannot_write(&files.0, error))?;
        Ok(Self { db, files })
    }

    fn written<T>(&self, result: rusqlite::Result<T>) -> Result<()> {
        result.map(drop).map_err(|error| cannot_write(&self.files.0, error))
    }

    pub fn add_row(
        &mut self,
        step: usize,
        index: u64,
        input_hash: &str,
        item: &Json,
    ) -> Result<()> {
        self.written(super::add_row(&self.db, step, index, input_hash, item))
    }

    pub fn number_equal_rows(&mut self, step: usize) -> Result<()> {
        self.written(super::number_equal_rows(&self.db, step))
    }

    pub fn copy_rows(&mut self, source: &RunFile) -> Result<()> {
        source.each_stored_row(|row| {
            let add = self.db.prepare_cached("INSERT INTO rows VALUES (?, ?, ?, ?)");
            self.written(add.and_then(|mut add| add.execute(row)))
        })
    }

    pub fn add_entry(&mut self, entry: &Entry) -> Result<()> {
        self.written(insert(&self.db, entry))
    }

    /// For a run whose first commit may be a long way off.
    pub fn finish_for_good(self) -> Result<()> {
        let folder = self.files.0.with_file_name("");
        self.finish()?;
        fs::File::open(&folder)
            .and_then(|folder| folder.sync_all())
            .map_err(|error| cannot_write(&folder, error))
    }

    /// The rename becomes durable with the first commit, when SQLite syncs the folder.
    pub fn finish(self) -> Result<()> {
        self.written(self.db.execute_batch("COMMIT; PRAGMA journal_mode = WAL;"))?;
        let Self { db, files, .. } = self;
        drop(db);
        private_file(&files.0)
            .and_then(|file| file.sync_all())
            .and_then(|()| fs::rename(&files.0, files.0.with_extension("db")))
            .map_err(|error| cannot_write(&files.0, error))
    }
}
