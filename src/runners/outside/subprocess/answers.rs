//! The named pipe from which an adapter reads the answers to its requests for permission.

use std::ffi::CString;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::domain::fault::Fault;
use crate::domain::text::abridge;
use crate::runners::outside::Permit;
use crate::runners::outside::shared::no_scratch;

/// Any pipe holds this much, so a write never has to wait.
const LONGEST_REASON: usize = 4000;

pub struct Answers {
    path: PathBuf,
    pipe: File,
}

impl Answers {
    pub fn create(path: PathBuf) -> Result<Self, Fault> {
        let open = || {
            let name = CString::new(path.as_os_str().as_bytes())?;
            // SAFETY: `name` is a C string that outlives the call.
            if unsafe { libc::mkfifo(name.as_ptr(), 0o600) } != 0 {
                return Err(io::Error::last_os_error());
            }
            // Holding both ends keeps an answer there until the adapter comes for it.
            OpenOptions::new().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(&path)
        };
        Ok(Self { pipe: open().map_err(no_scratch)?, path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn give(&mut self, permit: &Permit) {
        let line = match permit {
            Permit::Allow => "allow\n".into(),
            Permit::Deny(why) => {
                format!("deny {}\n", abridge(why, LONGEST_REASON).replace(['\n', '\r'], " "))
            }
            Permit::Later => "later\n".into(),
        };
        // The pipe is full only if the adapter does not read its answers.
        let _ = self.pipe.write_all(line.as_bytes());
    }
}
