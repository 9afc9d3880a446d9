//! A live run's Unix socket, by which other processes steer it: one JSON line in, and one out.
//!
//! It lies beside the run file, in a folder that only the user can enter.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use crate::domain::permissions::Decision;

/// The most that every platform takes.
const LONGEST_PATH: usize = 103;
const LONGEST_LINE: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Decide { ids: Vec<String>, decision: Decision },
}

/// The ids that were acted on, once that is on disk. `None` if the run is ending, and did nothing.
pub type Reply = Option<Vec<String>>;

/// Only the run's owner may make one. Dropping it removes the socket.
pub struct Socket {
    listener: net::UnixListener,
    path: PathBuf,
}

impl Socket {
    pub fn bind(path: PathBuf) -> io::Result<Self> {
        // A killed owner leaves its socket behind.
        let _ = std::fs::remove_file(&path);
        let listener = by_short_path(&path, |path| net::UnixListener::bind(path))?;
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600))?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, path })
    }

    pub async fn serve(
        self,
        act: impl AsyncFn(Request) -> Reply + Clone + 'static,
    ) -> io::Result<()> {
        let listener = UnixListener::from_std(self.listener.try_clone()?)?;
        loop {
            let Ok((mut stream, _)) = listener.accept().await else {
                // Out of file descriptors, for now.
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                continue;
            };
            let act = act.clone();
            tokio::task::spawn_local(async move {
                let done = act(read_line(&mut stream).await?).await;
                write_line(&mut stream, &done).await
            });
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

/// A connection to a live run.
pub struct Line(UnixStream);

impl Line {
    pub fn open(path: &Path) -> io::Result<Self> {
        let stream = by_short_path(path, |path| net::UnixStream::connect(path))?;
        stream.set_nonblocking(true)?;
        UnixStream::from_std(stream).map(Self)
    }

    pub async fn send(mut self, request: &Request) -> Reply {
        let exchange = async {
            write_line(&mut self.0, request).await?;
            read_line(&mut self.0).await
        };
        exchange.await.unwrap_or(None)
    }
}

/// A deep folder is reached through a link, which lasts only as long as the call.
fn by_short_path<T>(path: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match path.parent().zip(path.file_name()) {
        Some((folder, name)) if path.as_os_str().len() > LONGEST_PATH => {
            let scratch = tempfile::tempdir_in("/tmp")?;
            let link = scratch.path().join("runs");
            std::os::unix::fs::symlink(folder, &link)?;
            open(&link.join(name))
        }
        _ => open(path),
    }
}

async fn read_line<T: DeserializeOwned>(stream: &mut UnixStream) -> io::Result<T> {
    let mut line = String::new();
    BufReader::new(stream.take(LONGEST_LINE)).read_line(&mut line).await?;
    Ok(serde_json::from_str(&line)?)
}

async fn write_line(stream: &mut UnixStream, value: &impl Serialize) -> io::Result<()> {
    stream.write_all((serde_json::to_string(value)? + "\n").as_bytes()).await
}
