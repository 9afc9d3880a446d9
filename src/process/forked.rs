//! The keeper process.
//!
//! All of this runs in a fork of a process with many threads, whose locks may be held for ever.
//! So it makes system calls and nothing else: no allocation, no lock, no panic.

use std::os::fd::{BorrowedFd, RawFd};
use std::{io, mem, ptr};

use rustix::io::Errno;
use rustix::process::{self, Pid, Resource, Signal, WaitOptions};

/// Where the keeper moves its lifeline: `pselect` cannot watch a descriptor above 1,023.
const LIFELINE: RawFd = 0;

/// Forks. The child returns, to execute the command; the parent stays behind as its keeper.
pub fn split(lifeline: RawFd) -> io::Result<()> {
    detach();
    wake_on_child_exit();
    #[cfg(target_os = "linux")]
    process::set_child_subreaper(Some(process::getpid()))?;
    if let Some(command) = fork()? {
        keep(command, lifeline);
    }
    process::setsid()?;
    #[cfg(target_os = "linux")]
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    block_signals(&signal_set(libc::sigemptyset));
    Ok(())
}

/// Leaves the terminal and the owner's process group, and stops hearing signals.
pub fn detach() {
    block_signals(&signal_set(libc::sigfillset));
    // This fails only in a process that already leads a group of its own.
    let _ = process::setsid();
    // So that killing the owner by name spares those who clean up after it.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::set_name(c"keeper");
}

/// The child's id in the parent, and `None` in the child.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: this process has one thread, and both sides go on to make only system calls. The
    // bare call skips the fork handlers of the host's libraries.
    #[cfg(target_os = "linux")]
    let pid = unsafe { libc::syscall(libc::SYS_clone, libc::SIGCHLD as usize, 0, 0, 0, 0) } as i32;
    // SAFETY: as above.
    #[cfg(not(target_os = "linux"))]
    let pid = unsafe { libc::fork() };
    if pid < 0 { Err(io::Error::last_os_error()) } else { Ok(Pid::from_raw(pid)) }
}

/// Lets go of the owner's files: its run lock, its databases, other commands' pipes and lifelines.
/// The caller must never return to code that owns one.
pub fn close_from(first: RawFd) {
    // SAFETY: the call takes no pointer, and the descriptors are not used again.
    #[cfg(target_os = "linux")]
    if unsafe { libc::syscall(libc::SYS_close_range, first, u32::MAX, 0) } == 0 {
        return;
    }
    for descriptor in first..descriptor_limit() {
        // SAFETY: as above.
        unsafe { libc::close(descriptor) };
    }
}

pub fn descriptor_limit() -> RawFd {
    const KERNEL_DEFAULT: u64 = 1 << 20;
    process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(KERNEL_DEFAULT) as RawFd
}

pub fn exit() -> ! {
    // SAFETY: it runs none of the owner's exit handlers.
    unsafe { libc::_exit(0) }
}

fn keep(command: Pid, lifeline: RawFd) -> ! {
    // SAFETY: `lifeline` is open, and its copy stays open until this process exits.
    let lifeline = unsafe {
        libc::dup2(lifeline, LIFELINE);
        BorrowedFd::borrow_raw(LIFELINE)
    };
    close_from(LIFELINE + 1);
    // A keeper should not keep a disk from being unmounted.
    let _ = process::chdir(c"/");

    let mut family = Family { command, status: None };
    while family.status.is_none() {
        match await_news().and_then(|()| rustix::io::read(lifeline, &mut [0])) {
            Err(Errno::INTR) => family.reap(WaitOptions::NOHANG),
            Ok(1) => family.signal_group(Signal::TERM),
            _ => break,
        }
    }
    family.kill_all();
    let _ = rustix::io::write(lifeline, &family.status.unwrap_or(libc::SIGKILL).to_ne_bytes());
    exit()
}

/// The command, and every orphan of it that the kernel hands to the keeper.
struct Family {
    command: Pid,
    status: Option<i32>,
}

impl Family {
    /// Collects every child that has exited, first waiting for one unless `options` says not to.
    fn reap(&mut self, mut options: WaitOptions) {
        while let Ok(Some((child, status))) = process::wait(options) {
            if child == self.command {
                self.status = Some(status.as_raw());
            }
            options = WaitOptions::NOHANG;
        }
    }

    fn signal_group(&self, signal: Signal) {
        let _ = process::kill_process_group(self.command, signal);
    }

    fn kill_all(&mut self) {
        self.signal_group(Signal::KILL);
        while self.status.is_none() && process::kill_process(self.command, Signal::KILL).is_ok() {
            self.reap(WaitOptions::empty());
        }
        // Each death hands us the next generation, whatever session it has moved to.
        #[cfg(target_os = "linux")]
        while kill_children() {
            self.reap(WaitOptions::empty());
        }
    }
}

/// Whether there was any to kill.
#[cfg(target_os = "linux")]
fn kill_children() -> bool {
    use rustix::fs::{Mode, OFlags, open};

    if process::getpid().is_init() {
        // SAFETY: no pointer is passed. Only a sandbox's keeper is the first process of a PID
        // namespace, and there -1 reaches that namespace alone.
        return unsafe { libc::kill(-1, libc::SIGKILL) } == 0;
    }
    let mut list = [0; 4096];
    let length = open(c"/proc/thread-self/children", OFlags::RDONLY, Mode::empty())
        .and_then(|file| rustix::io::read(file, &mut list))
        .unwrap_or(0);
    // An id with no space after it was cut short, and waits for the next round.
    let ids = list[..length].split_inclusive(|&byte| byte == b' ');
    ids.filter_map(|id| Pid::from_raw(str::from_utf8(id.strip_suffix(b" ")?).ok()?.parse().ok()?))
        .filter(|&child| process::kill_process(child, Signal::KILL).is_ok())
        .count()
        > 0
}

/// Sleeps until the lifeline can be read, or fails with `INTR` when a child has exited.
fn await_news() -> Result<(), Errno> {
    let mut blocked = signal_set(libc::sigfillset);
    // SAFETY: zeroes are an empty `fd_set`, and each pointer is null or to a live local.
    let ready = unsafe {
        let mut watched: libc::fd_set = mem::zeroed();
        libc::FD_SET(LIFELINE, &mut watched);
        libc::sigdelset(&mut blocked, libc::SIGCHLD);
        let none = ptr::null_mut();
        libc::pselect(LIFELINE + 1, &mut watched, none, none, ptr::null(), &blocked)
    };
    if ready < 0 { Err(last_errno()) } else { Ok(()) }
}

pub fn last_errno() -> Errno {
    Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)
}

/// SIGCHLD interrupts a sleep only if it has a handler.
fn wake_on_child_exit() {
    extern "C" fn wake(_: libc::c_int) {}
    // SAFETY: zeroes are a valid `sigaction`, and the handler does nothing.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = wake as *const () as libc::sighandler_t;
        libc::sigaction(libc::SIGCHLD, &action, ptr::null_mut());
    }
}

fn signal_set(fill: unsafe extern "C" fn(*mut libc::sigset_t) -> libc::c_int) -> libc::sigset_t {
    // SAFETY: zeroes are a valid set, and `fill` writes only to it.
    unsafe {
        let mut set = mem::zeroed();
        fill(&mut set);
        set
    }
}

fn block_signals(set: &libc::sigset_t) {
    // SAFETY: `set` is initialised, and the old mask is not asked for.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, set, ptr::null_mut()) };
}
