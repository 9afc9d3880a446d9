//! Plans the files that a command sees: the machine's, read-only, with a mount for each rule.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::step::Step;
use crate::process::sandbox::policy::{Access, Policy};

const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const DEVICE_LINKS: [(&CStr, &CStr); 5] = [
    (c"/dev/fd", c"/proc/self/fd"),
    (c"/dev/stdin", c"/proc/self/fd/0"),
    (c"/dev/stdout", c"/proc/self/fd/1"),
    (c"/dev/stderr", c"/proc/self/fd/2"),
    (c"/dev/ptmx", c"pts/ptmx"),
];
/// What stands in for a hidden file.
const EMPTY_FILE: &CStr = c"/dev/.empty";

#[derive(Default)]
struct Plan {
    /// Copies of what is to be shown, taken before anything is covered or made read-only.
    copies: Vec<Step>,
    mounts: Vec<Step>,
    /// These come last, since a hidden folder may need a place made in it for a deeper mount.
    seals: Vec<Step>,
}

pub fn plan(policy: &Policy) -> Vec<Step> {
    let mut plan = Plan::default();
    plan.devices();
    plan.mounts.push(Step::MountProc);
    for (path, &access) in &policy.paths {
        plan.rule(path, access, policy.inherited(path));
    }
    let Plan { copies, mounts, seals } = plan;
    ([Step::StopPropagation].into_iter().chain(copies))
        .chain([Step::SealMachine])
        .chain(mounts)
        .chain(seals)
        // The directory that the process is in now lies under the new mounts.
        .chain([Step::Enter(c_path(&policy.directory))])
        .collect()
}

impl Plan {
    fn rule(&mut self, path: &Path, access: Access, around: Access) {
        let at = c_path(path);
        if access == Access::Hidden && around.covers() {
            return;
        }
        if around.covers() || path.starts_with("/dev") {
            self.make_place(path);
        }
        match access {
            Access::Writable => {
                self.show(&at, true);
                self.mounts.push(Step::AllowWrites(at));
            }
            Access::ReadOnly => self.show(&at, false),
            Access::Scratch => {
                self.mounts.extend([Step::tmpfs(&at), Step::AllowWrites(at)]);
            }
            Access::Hidden if path.is_dir() => {
                self.mounts.push(Step::tmpfs(&at));
                self.seals.push(Step::Seal(at));
            }
            Access::Hidden => {
                self.mounts.push(Step::Bind { from: EMPTY_FILE, at: at.clone() });
                self.seals.push(Step::Seal(at));
            }
        }
    }

    /// A `/dev` with no disks, and with none of the user's terminals.
    fn devices(&mut self) {
        self.mounts.extend([Step::tmpfs(c"/dev"), Step::MakeFile(EMPTY_FILE.into())]);
        for device in DEVICES.map(Path::new).into_iter().filter(|device| device.exists()) {
            self.mounts.push(Step::MakeFile(c_path(device)));
            // A device can still be written; only its owner and mode are fixed.
            self.show(&c_path(device), false);
        }
        self.mounts.extend(DEVICE_LINKS.map(|(at, to)| Step::Link { at, to }));
        self.mounts.extend([
            Step::MakeFolder(c"/dev/shm".into()),
            Step::tmpfs(c"/dev/shm"),
            Step::MakeFolder(c"/dev/pts".into()),
            Step::Mount { kind: c"devpts", at: c"/dev/pts".into(), options: c"ptmxmode=0666" },
            Step::AllowWrites(c"/dev".into()),
        ]);
        self.seals.push(Step::Seal(c"/dev".into()));
    }

    fn show(&mut self, path: &CStr, writable: bool) {
        let slot = self.copies.len();
        self.copies.push(Step::Copy { from: path.into(), writable });
        self.mounts.push(Step::Attach { slot, at: path.into() });
    }

    fn make_place(&mut self, path: &Path) {
        let above: Vec<_> = path.ancestors().skip(1).collect();
        self.mounts.extend(above.into_iter().rev().map(|folder| Step::MakeFolder(c_path(folder))));
        let make = if path.is_dir() { Step::MakeFolder } else { Step::MakeFile };
        self.mounts.push(make(c_path(path)));
    }
}

fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).expect("a path that exists holds no NUL")
}
