//! One step in setting up the sandbox. Taking it happens in the child of a fork, so the rule of
//! [`forked`] holds here too: system calls and nothing else.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::{fmt, mem};

use landlock::{AccessFs, PathBeneath, RulesetCreated, RulesetCreatedAttr};
use rustix::fs::{self, CWD, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::mount::{self, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{self, DumpableBehavior, WaitOptions};
use rustix::thread::{self, CapabilitySet, CapabilitySets, UnshareFlags};
use seccompiler::BpfProgram;

use super::filters::WRITING;
use crate::process::forked::{self, last_errno};

pub enum Step {
    Unshare(UnshareFlags),
    Write {
        file: &'static CStr,
        text: String,
    },
    BecomeInit,
    RaiseLoopback,
    StopPropagation,
    /// Copies the mounts at a path into the kit's next slot.
    Copy {
        from: CString,
        writable: bool,
    },
    /// Makes every mount read-only, and its devices unusable.
    SealMachine,
    Attach {
        slot: usize,
        at: CString,
    },
    Bind {
        from: &'static CStr,
        at: CString,
    },
    Mount {
        kind: &'static CStr,
        at: CString,
        options: &'static CStr,
    },
    MountProc,
    MakeFolder(CString),
    MakeFile(CString),
    Link {
        at: &'static CStr,
        to: &'static CStr,
    },
    /// Makes one mount read-only.
    Seal(CString),
    /// Adds a path to the Landlock ruleset.
    AllowWrites(CString),
    Enter(CString),
    DropPrivileges,
    Landlock,
    Seccomp,
}

/// What the steps work with, all of it allocated before the fork.
pub struct Kit {
    copies: Vec<OwnedFd>,
    landlock: Option<RulesetCreated>,
    seccomp: BpfProgram,
}

impl Kit {
    pub fn new(steps: &[Step], landlock: Option<RulesetCreated>, seccomp: BpfProgram) -> Self {
        Self { copies: Vec::with_capacity(steps.len()), landlock, seccomp }
    }
}

impl Step {
    pub fn tmpfs(at: &CStr) -> Self {
        Self::Mount { kind: c"tmpfs", at: at.into(), options: c"mode=0755" }
    }

    pub fn take(&self, kit: &mut Kit) -> Result<()> {
        match self {
            // SAFETY: the flags do not include `FILES`, and this process has one thread.
            Self::Unshare(kinds) => unsafe { thread::unshare_unsafe(*kinds) },
            Self::Write { file, text } => {
                let file = fs::open(*file, OFlags::WRONLY, Mode::empty())?;
                rustix::io::write(file, text.as_bytes()).map(drop)
            }
            Self::BecomeInit => become_init(),
            Self::RaiseLoopback => raise_loopback(),
            Self::StopPropagation => mount::mount_change(
                c"/",
                MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
            ),
            Self::Copy { from, writable } => copy(from, *writable).map(|it| kit.copies.push(it)),
            Self::SealMachine => {
                let attributes = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NODEV;
                restrict(CWD, c"/", libc::AT_RECURSIVE, attributes)
            }
            Self::Attach { slot, at } => {
                let copy = kit.copies.get(*slot).ok_or(Errno::BADF)?;
                mount::move_mount(copy, c"", CWD, &**at, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
            }
            Self::Bind { from, at } => mount::mount_bind(*from, &**at),
            Self::Mount { kind, at, options } => {
                mount::mount(*kind, &**at, *kind, MountFlags::NOSUID, *options)
            }
            Self::MountProc => {
                // Read-only, because root may write the kernel's settings with no capability.
                let flags = MountFlags::RDONLY
                    | MountFlags::NOSUID
                    | MountFlags::NODEV
                    | MountFlags::NOEXEC;
                mount::mount(c"proc", c"/proc", c"proc", flags, c"hidepid=ptraceable")
            }
            Self::MakeFolder(at) => unless_there(fs::mkdir(&**at, Mode::RWXU)),
            Self::MakeFile(at) => {
                unless_there(fs::mknodat(CWD, &**at, FileType::RegularFile, Mode::RUSR, 0))
            }
            Self::Link { at, to } => fs::symlink(*to, *at),
            Self::Seal(at) => restrict(CWD, at, 0, libc::MOUNT_ATTR_RDONLY),
            Self::AllowWrites(at) => {
                kit.landlock.as_mut().map_or(Ok(()), |it| allow_writes(it, at))
            }
            Self::Enter(folder) => process::chdir(&**folder),
            Self::DropPrivileges => drop_privileges(),
            Self::Landlock => kit.landlock.take().map_or(Ok(()), |ruleset| {
                ruleset.restrict_self().map(drop).map_err(|_| last_errno())
            }),
            Self::Seccomp => seccompiler::apply_filter(&kit.seccomp).map_err(|_| last_errno()),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (doing, what): (_, &CStr) = match self {
            Self::Unshare(_) | Self::BecomeInit => ("making", c"namespaces"),
            Self::Write { file, .. } => ("writing", file),
            Self::RaiseLoopback => ("starting", c"the loopback interface"),
            Self::StopPropagation | Self::SealMachine => ("protecting", c"/"),
            Self::Copy { from: at, .. }
            | Self::Attach { at, .. }
            | Self::Bind { at, .. }
            | Self::Mount { at, .. } => ("mounting", at),
            Self::MountProc => ("mounting", c"/proc"),
            Self::MakeFolder(at) | Self::MakeFile(at) => ("making", at),
            Self::Link { at, .. } => ("making", at),
            Self::Seal(at) => ("protecting", at),
            Self::AllowWrites(at) | Self::Enter(at) => ("opening", at),
            Self::DropPrivileges => ("dropping", c"privileges"),
            Self::Landlock => ("applying", c"Landlock"),
            Self::Seccomp => ("applying", c"seccomp"),
        };
        write!(f, "{doing} {}", what.to_string_lossy())
    }
}

/// Only a child can enter a new PID namespace, so this process stays outside and waits for it.
fn become_init() -> Result<()> {
    forked::detach();
    // The keeper is a copy of the owner, keys and all. This shuts its memory and environment.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    if let Some(init) = forked::fork().map_err(|_| last_errno())? {
        forked::close_from(0);
        let _ = process::waitpid(Some(init), WaitOptions::empty());
        forked::exit();
    }
    Ok(())
}

fn raise_loopback() -> Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: zeroes are a valid `ifreq`, which is what this request reads.
    checked(unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        (request.ifr_name[0], request.ifr_name[1]) = (b'l' as _, b'o' as _);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request).into()
    })
}

fn copy(from: &CStr, writable: bool) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    let copy = mount::open_tree(CWD, from, flags)?;
    if !writable {
        let whole_copy = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
        restrict(copy.as_fd(), c"", whole_copy, libc::MOUNT_ATTR_RDONLY)?;
    }
    Ok(copy)
}

/// Adds `attributes` to a mount.
fn restrict(from: BorrowedFd, path: &CStr, flags: i32, attributes: u64) -> Result<()> {
    let change =
        libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let (from, size) = (from.as_raw_fd(), mem::size_of_val(&change));
    // SAFETY: `path` ends in a NUL, and `size` is the size of `change`.
    checked(unsafe {
        libc::syscall(libc::SYS_mount_setattr, from, path.as_ptr(), flags, &raw const change, size)
    })
}

fn allow_writes(ruleset: &mut RulesetCreated, path: &CStr) -> Result<()> {
    let place = fs::open(path, OFlags::PATH, Mode::empty())?;
    let is_folder = FileType::from_raw_mode(fs::fstat(&place)?.st_mode).is_dir();
    let rights = if is_folder { WRITING } else { AccessFs::WriteFile.into() };
    ruleset.add_rule(PathBeneath::new(place, rights)).map(drop).map_err(|_| last_errno())
}

fn drop_privileges() -> Result<()> {
    // A descriptor that the owner inherited could lead anywhere.
    // SAFETY: the call takes no pointer, and closes nothing before the command is executed.
    checked(unsafe {
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC)
    })?;
    // With this, not even root gets its capabilities back by executing a program.
    thread::set_no_new_privs(true)?;
    let none = CapabilitySet::empty();
    thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )
}

fn unless_there(made: Result<()>) -> Result<()> {
    if made == Err(Errno::EXIST) { Ok(()) } else { made }
}

fn checked(returned: libc::c_long) -> Result<()> {
    if returned < 0 { Err(last_errno()) } else { Ok(()) }
}
