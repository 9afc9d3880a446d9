//! Events as the bytes that every client gets.

use std::io::Write;

use axum::body::Bytes;
use callsheet::{Error, Result, RunEvent};

/// Stored events in a row, as server-sent events. Cheap to share.
pub struct Batch {
    bytes: Bytes,
    /// Each event's `seq`, and where it begins.
    starts: Vec<(u64, usize)>,
}

impl Batch {
    pub fn of(events: &[RunEvent]) -> Result<Self> {
        let (mut bytes, mut starts) = (Vec::new(), Vec::new());
        for (seq, event) in events.iter().filter_map(|event| Some((event.seq?, event))) {
            starts.push((seq, bytes.len()));
            write!(bytes, "id: {seq}\ndata: ").map_err(Error::system)?;
            serde_json::to_writer(&mut bytes, event).map_err(Error::system)?;
            bytes.extend(b"\n\n");
        }
        Ok(Self { bytes: bytes.into(), starts })
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn last_seq(&self) -> u64 {
        self.starts.last().map_or(0, |(seq, _)| *seq)
    }

    /// The events that follow the one numbered `seq`, if any does, and the number of the last.
    pub fn after(&self, seq: u64) -> Option<(Bytes, u64)> {
        let (_, start) = self.starts.get(self.starts.partition_point(|(it, _)| *it <= seq))?;
        Some((self.bytes.slice(start..), self.last_seq()))
    }
}
