//! A live run's Unix socket, by which other processes watch and steer it, in JSON Lines.
//!
//! It lies beside the run file, in a folder that only the user can enter.

mod wire;

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
#[cfg(feature = "cluster")]
pub use wire::Delta;
pub use wire::{News, Reply, Request};

/// The most that every platform takes.
const LONGEST_PATH: usize = 103;
const LONGEST_LINE: u64 = 16 << 20;
/// A caller that takes nothing for this long is dropped.
const PATIENCE: Duration = Duration::from_secs(5);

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
        act: impl AsyncFn(Request, Caller) -> io::Result<()> + Clone + 'static,
    ) -> io::Result<()> {
        let listener = UnixListener::from_std(self.listener.try_clone()?)?;
        loop {
            let Ok((mut stream, _)) = listener.accept().await else {
                // Out of file descriptors, for now.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let act = act.clone();
            tokio::task::spawn_local(async move {
                // The folder and the socket keep others out, but not on every file system.
                if stream.peer_cred()?.uid() != rustix::process::geteuid().as_raw() {
                    return Ok(());
                }
                act(read_line(&mut stream).await?, Caller(stream)).await
            });
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

/// The run's end of a connection.
pub struct Caller(UnixStream);

impl Caller {
    pub async fn tell(&mut self, lines: &[impl Serialize]) -> io::Result<()> {
        tokio::time::timeout(PATIENCE, write_lines(&mut self.0, lines)).await?
    }

    pub async fn hangs_up(&mut self) {
        let _ = self.0.read(&mut [0]).await;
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
            write_lines(&mut self.0, &[request]).await?;
            read_line(&mut self.0).await
        };
        exchange.await.unwrap_or(Reply::Ending)
    }

    /// Returns when the run ends, or drops this viewer.
    pub async fn watch(mut self, only_stored: bool, hear: impl Fn(News)) {
        let _ = write_lines(&mut self.0, &[Request::Watch { only_stored }]).await;
        let mut lines = BufReader::new(self.0).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            serde_json::from_str(&line).into_iter().for_each(&hear);
        }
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

async fn write_lines(stream: &mut UnixStream, values: &[impl Serialize]) -> io::Result<()> {
    let mut lines = Vec::new();
    for value in values {
        serde_json::to_writer(&mut lines, value)?;
        lines.push(b'\n');
    }
    stream.write_all(&lines).await
}
