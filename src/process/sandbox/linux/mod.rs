//! The sandbox on Linux: namespaces, a read-only view of the machine, and no privileges.
//!
//! The child of a fork cannot allocate, so the set-up is planned here as a list of [`Step`]s, which
//! the child then takes. They leave it as the first process of a new PID namespace, where it becomes
//! the command's keeper.

mod filters;
mod mounts;
mod step;

use std::ffi::CStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use rustix::process::{getegid, geteuid};
use rustix::thread::UnshareFlags;
use step::{Kit, Step};

use super::policy::Policy;
use super::{Keeper, SHELL, cannot_start, refusal};

/// A failed child can send back only an error code, so the step's number rides above its low bits.
const STEP_SHIFT: u32 = 12;

pub fn start(policy: Policy, finish: impl FnOnce(&mut Command)) -> Result<Keeper, String> {
    let (landlock, guards_sockets) = filters::landlock();
    let seccomp = filters::seccomp(guards_sockets)
        .map_err(|error| refusal(format!("no system call filter: {error}"), ""))?;
    let steps: Arc<[Step]> = (namespaces(policy.network).into_iter())
        .chain(mounts::plan(&policy))
        .chain([Step::DropPrivileges, Step::Landlock, Step::Seccomp])
        .collect();

    let mut command = Command::new(SHELL);
    finish(&mut command);
    command.env("TMPDIR", "/tmp");
    let (mut kit, planned) = (Kit::new(&steps, landlock, seccomp), steps.clone());
    let take_steps = move || {
        (1..).zip(&*planned).try_for_each(|(number, step)| {
            step.take(&mut kit).map_err(|errno| {
                io::Error::from_raw_os_error(number << STEP_SHIFT | errno.raw_os_error())
            })
        })
    };
    // SAFETY: a step makes only system calls, with arguments that were prepared before the fork.
    unsafe { command.pre_exec(take_steps) };
    match Keeper::start(command) {
        Ok(keeper) => Ok(keeper.holding(policy)),
        Err(error) => Err(explain(error, &steps)),
    }
}

fn namespaces(network: bool) -> Vec<Step> {
    let mut kinds =
        UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWIPC;
    kinds.set(UnshareFlags::NEWNET, !network);
    let write = |file: &'static CStr, text: &str| Step::Write { file, text: text.into() };
    let as_itself = |id| format!("{id} {id} 1");
    let mut steps = vec![
        Step::Unshare(kinds),
        write(c"/proc/self/setgroups", "deny"),
        write(c"/proc/self/uid_map", &as_itself(geteuid().as_raw())),
        write(c"/proc/self/gid_map", &as_itself(getegid().as_raw())),
        // In a namespace of its own making, a command could rename what is pinned in this one.
        write(c"/proc/sys/user/max_user_namespaces", "0"),
        Step::BecomeInit,
    ];
    steps.extend((!network).then_some(Step::RaiseLoopback));
    steps
}

fn explain(error: io::Error, steps: &[Step]) -> String {
    let code = error.raw_os_error().unwrap_or(0);
    let index = ((code >> STEP_SHIFT) as usize).checked_sub(1);
    let Some(step) = index.and_then(|index| steps.get(index)) else { return cannot_start(error) };
    let errno = code & ((1 << STEP_SHIFT) - 1);
    let setting = |name| std::fs::read_to_string(format!("/proc/sys/{name}")).unwrap_or_default();
    let cause = format!("{step} failed: {}", io::Error::from_raw_os_error(errno));
    refusal(cause, remedy(errno, setting))
}

/// `setting` reads a sysctl.
fn remedy(errno: i32, setting: impl Fn(&'static str) -> String) -> &'static str {
    let is = |name, value| setting(name).trim() == value;
    match errno {
        libc::ENOSYS => "The sandbox needs Linux 5.12 or later. ",
        libc::ENOSPC => {
            "Namespaces are switched off or used up: raise the sysctl `user.max_user_namespaces`. "
        }
        libc::EPERM | libc::EACCES if is("kernel/apparmor_restrict_unprivileged_userns", "1") => {
            "AppArmor limits user namespaces here: allow them with \
             `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. "
        }
        libc::EPERM if is("kernel/unprivileged_userns_clone", "0") => {
            "Allow user namespaces with `sudo sysctl kernel.unprivileged_userns_clone=1`. "
        }
        libc::EPERM | libc::EACCES | libc::EROFS => {
            "The sandbox needs user namespaces, which containers such as Docker's forbid by default. "
        }
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_names_the_setting_that_is_in_the_way() {
        let cases = [
            (libc::EACCES, "kernel/apparmor_restrict_unprivileged_userns", "1\n", "AppArmor"),
            (libc::EPERM, "kernel/apparmor_restrict_unprivileged_userns", "0\n", "Docker"),
            (libc::EPERM, "kernel/unprivileged_userns_clone", "0\n", "userns_clone=1"),
            (libc::ENOSPC, "", "", "max_user_namespaces"),
        ];
        for (errno, name, value, expected) in cases {
            let said = remedy(errno, |asked| if asked == name { value } else { "" }.into());
            assert!(said.contains(expected), "{name}: {said}");
        }
    }
}
