//! `memory.db`: named sessions and percepts, which outlast the runs that made them.
//!
//! A run copies what it needs from here when it starts, so its own file stays whole by itself.

use std::path::PathBuf;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::store::private_file;
use super::{Store, cannot_write};
use crate::domain::memory::{MemoryRules, Percept};
use crate::domain::plan::SessionPlan;
use crate::domain::session::{DispatchRules, Session};
use crate::domain::text::Json;
use crate::engine::Timestamp;
use crate::error::{Error, Result};

const FORMAT: i32 = 1;
const SCHEMA: &str = "
    CREATE TABLE sessions (
        name TEXT PRIMARY KEY, used_at INTEGER NOT NULL, is_open INTEGER NOT NULL,
        turns INTEGER NOT NULL, state TEXT NOT NULL);
    CREATE TABLE saved_runs (run TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE percepts (id INTEGER PRIMARY KEY AUTOINCREMENT, session TEXT, percept TEXT NOT NULL);
";

pub struct Memory {
    db: Connection,
    path: PathBuf,
}

/// A named conversation.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SessionInfo {
    /// Its name.
    pub name: String,
    /// How many prompts it holds.
    pub turns: u64,
    /// When it last had one, in milliseconds since the Unix epoch.
    pub used_at_ms: u64,
}

type Done<T> = std::result::Result<T, Box<dyn std::error::Error>>;

impl Memory {
    pub fn open(store: &Store) -> Result<Self> {
        store.prepare()?;
        let path = store.folder().join("memory.db");
        if !path.exists() {
            private_file(&path).map_err(|error| cannot_write(&path, error))?;
        }
        let db = Connection::open(&path).map_err(|error| cannot_write(&path, error))?;
        Ok(Self { db, path })
    }

    /// All that `work` does happens, or none of it.
    fn transact<T>(&mut self, work: impl FnOnce(&Connection) -> Done<T>) -> Result<T> {
        let attempt = || {
            // What is forgotten must not linger in the file.
            self.db.execute_batch("PRAGMA busy_timeout = 60000; PRAGMA secure_delete = ON;")?;
            let change = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            match change.pragma_query_value(None, "user_version", |row| row.get(0))? {
                0 => change.execute_batch(&format!("{SCHEMA} PRAGMA user_version = {FORMAT};"))?,
                FORMAT => {}
                _ => return Err("it is from a newer callsheet".into()),
            }
            let done = work(&change)?;
            change.commit()?;
            Done::Ok(done)
        };
        attempt().map_err(|error| {
            Error::system(format!("cannot use {}: {error}", self.path.display()))
                .next("check the disk, restore it from a copy, or upgrade callsheet")
        })
    }

    /// The session, and the percepts that it sees. First ends those that have been `idle` too long.
    pub fn load(&mut self, plan: &SessionPlan, now: Timestamp) -> Result<(Session, Vec<Percept>)> {
        self.transact(|db| {
            let before = now.0.saturating_sub(Duration::as_millis(&plan.ends_after) as u64);
            let mut idle = db.prepare("SELECT name FROM sessions WHERE is_open AND used_at < ?")?;
            let idle: Vec<String> =
                idle.query_map([before], |row| row.get(0))?.collect::<Result<_, _>>()?;
            idle.iter().try_for_each(|name| end(db, name, &plan.memory).map(drop))?;
            Ok((session(db, &plan.name)?, seen_by(db, Some(&plan.name))?))
        })
    }

    /// Adds a run's turn to its session, which was `base` when the run began. Only once.
    pub fn save(
        &mut self,
        (run, now): (&str, Timestamp),
        (plan, rules): (&SessionPlan, &DispatchRules),
        (own, base): (Session, &Session),
        learned: &[Percept],
    ) -> Result<()> {
        self.transact(|db| {
            if db.execute("INSERT OR IGNORE INTO saved_runs VALUES (?)", [run])? == 0 {
                return Ok(());
            }
            let merged = own.merged_into(session(db, &plan.name)?, base, rules);
            let row = params![plan.name, now.0, merged.turns(), Json::of(&merged).get().to_owned()];
            db.execute("INSERT OR REPLACE INTO sessions VALUES (?, ?, 1, ?, ?)", row)?;
            learned.iter().try_for_each(|percept| add(db, percept, &plan.memory).map(drop))
        })
    }

    /// Newest first.
    pub fn sessions(&mut self) -> Result<Vec<SessionInfo>> {
        self.transact(|db| {
            let mut all =
                db.prepare("SELECT name, turns, used_at FROM sessions ORDER BY used_at DESC")?;
            let info = |row: &rusqlite::Row<'_>| {
                Ok(SessionInfo { name: row.get(0)?, turns: row.get(1)?, used_at_ms: row.get(2)? })
            };
            Ok(all.query_map([], info)?.collect::<Result<_, _>>()?)
        })
    }

    /// Returns whether there is such a session.
    pub fn end_session(&mut self, name: &str, rules: &MemoryRules) -> Result<bool> {
        self.transact(|db| end(db, name, rules))
    }

    /// With its own percepts. Returns whether there was anything to forget.
    pub fn forget_session(&mut self, name: &str) -> Result<bool> {
        self.transact(|db| {
            let percepts = db.execute("DELETE FROM percepts WHERE session = ?", [name])?;
            Ok(percepts + db.execute("DELETE FROM sessions WHERE name = ?", [name])? > 0)
        })
    }

    /// Those that `session` sees, or else all.
    pub fn percepts(&mut self, session: Option<&str>) -> Result<Vec<Percept>> {
        self.transact(|db| seen_by(db, session))
    }

    /// Its id, or why it was refused.
    pub fn remember(
        &mut self,
        percept: &Percept,
        rules: &MemoryRules,
    ) -> Result<Result<u64, String>> {
        self.transact(|db| add(db, percept, rules))
    }

    /// Forgets all of them, or if one is unknown, none: then it returns that one.
    pub fn forget(&mut self, ids: &[u64]) -> Result<Option<u64>> {
        self.transact(|db| {
            let known = seen_by(db, None)?;
            let unknown =
                ids.iter().copied().find(|&id| known.iter().all(|percept| percept.id != id));
            for id in ids.iter().filter(|_| unknown.is_none()) {
                db.execute("DELETE FROM percepts WHERE id = ?", [id])?;
            }
            Ok(unknown)
        })
    }
}

fn parsed<T: DeserializeOwned>(json: String) -> Done<T> {
    serde_json::from_str(&json).map_err(|error| format!("it is damaged: {error}").into())
}

fn session(db: &Connection, name: &str) -> Done<Session> {
    let state = db.query_row("SELECT state FROM sessions WHERE name = ?", [name], |row| row.get(0));
    state.optional()?.map_or(Ok(Session::default()), parsed)
}

fn seen_by(db: &Connection, session: Option<&str>) -> Done<Vec<Percept>> {
    let sql =
        "SELECT id, percept FROM percepts WHERE ?1 IS NULL OR session IS NULL OR session = ?1";
    let mut query = db.prepare_cached(sql)?;
    let rows = query.query_map([session], |row| <(u64, String)>::try_from(row))?;
    rows.map(|row| {
        row.map_err(Into::into).and_then(|(id, json)| Ok(Percept { id, ..parsed(json)? }))
    })
    .collect()
}

fn add(db: &Connection, percept: &Percept, rules: &MemoryRules) -> Done<Result<u64, String>> {
    // No session has the empty name, so a global percept is held against global ones alone.
    let known = seen_by(db, Some(percept.session.as_deref().unwrap_or_default()))?;
    if let Some(why) = percept.objection(&known, rules) {
        return Ok(Err(why));
    }
    db.execute(
        "INSERT INTO percepts VALUES (NULL, ?, ?)",
        params![percept.session, Json::of(percept).get()],
    )?;
    Ok(Ok(db.last_insert_rowid() as u64))
}

/// Its conversation stays, and the percepts that it saw fade.
fn end(db: &Connection, name: &str, rules: &MemoryRules) -> Done<bool> {
    let is_open =
        db.query_row("SELECT is_open FROM sessions WHERE name = ?", [name], |row| row.get(0));
    let is_open: Option<bool> = is_open.optional()?;
    for percept in seen_by(db, Some(name))?.into_iter().filter(|_| is_open == Some(true)) {
        let id = percept.id;
        match percept.faded(rules) {
            Some(left) => db.execute(
                "REPLACE INTO percepts VALUES (?, ?, ?)",
                params![id, left.session, Json::of(&left).get()],
            ),
            None => db.execute("DELETE FROM percepts WHERE id = ?", [id]),
        }?;
    }
    db.execute("UPDATE sessions SET is_open = 0 WHERE name = ?", [name])?;
    Ok(is_open.is_some())
}
