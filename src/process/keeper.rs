//! The owner's side of a keeper. What the keeper itself does is in [`super::forked`].

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, ExitStatus};

use super::forked;

/// Dropping it kills the command with all its descendants, and blocks until they are gone.
pub struct Keeper {
    process: Child,
    lifeline: UnixStream,
    /// What must last for as long as any of the processes does.
    held: Option<Box<dyn Send + Sync>>,
}

impl Keeper {
    /// Blocks until `command` has been executed.
    pub fn start(mut command: Command) -> io::Result<Self> {
        let (lifeline, far_end) = UnixStream::pair()?;
        // SAFETY: `split` is written for the child of a fork, and makes only system calls.
        unsafe { command.pre_exec(move || forked::split(far_end.as_raw_fd())) };
        Ok(Self { process: command.spawn()?, lifeline, held: None })
    }

    pub fn holding(mut self, resource: impl Send + Sync + 'static) -> Self {
        self.held = Some(Box::new(resource));
        self
    }

    pub fn take_pipes(&mut self) -> (Option<ChildStdin>, Option<ChildStdout>, Option<ChildStderr>) {
        (self.process.stdin.take(), self.process.stdout.take(), self.process.stderr.take())
    }

    pub fn set_nonblocking(&self) -> io::Result<()> {
        self.lifeline.set_nonblocking(true)
    }

    /// How the command ended. The keeper says so once, when nothing is left running.
    pub fn read_status(&self) -> io::Result<ExitStatus> {
        let mut status = [0; 4];
        match (&self.lifeline).read_exact(&mut status) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(io::Error::other("the process that watched over the command was killed"))
            }
            read => read.map(|()| ExitStatus::from_raw(i32::from_ne_bytes(status))),
        }
    }

    pub fn ask_to_stop(&self) {
        // This fails only if the keeper has finished.
        let _ = io::Write::write(&mut &self.lifeline, &[0]);
    }

    pub fn kill_all(&self) {
        // Unlike closing, this works while another thread's fork has a copy of the socket.
        let _ = self.lifeline.shutdown(Shutdown::Write);
    }
}

impl AsRawFd for Keeper {
    fn as_raw_fd(&self) -> RawFd {
        self.lifeline.as_raw_fd()
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.kill_all();
        let _ = self.process.wait();
    }
}
