//! The sandbox on macOS: a Seatbelt profile, applied by `sandbox-exec`.

use std::ffi::OsString;

use super::policy::{Access, Policy};

/// Of the rules for an operation, the last that matches holds.
const BASE: &str = r#"(version 1)
(deny default)
(allow process-exec process-fork file-read* ipc-posix-sem ipc-posix-shm)
; Both of the next two could show another process's environment, so each is allowed only in part.
(deny process-info*)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.")
  (sysctl-name-prefix "kern.os") (sysctl-name-prefix "kern.max") (sysctl-name "kern.version")
  (sysctl-name "kern.hostname") (sysctl-name "kern.argmax") (sysctl-name "kern.usrstack64"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read-data (subpath "/"))
(deny file-read-data (regex #"^/dev/(tty|r?disk)"))
(allow file-write* (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
"#;

const NETWORK: &str = r#"(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow system-socket)
(allow mach-lookup (global-name "com.apple.trustd.agent")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration"))
"#;

#[cfg(not(target_os = "linux"))]
pub fn start(
    mut policy: Policy,
    finish: impl FnOnce(&mut std::process::Command),
) -> Result<super::Keeper, String> {
    use std::os::unix::process::CommandExt;

    use super::{Keeper, SHELL, cannot_start};

    let scratch = tempfile::tempdir().map_err(cannot_start)?;
    let scratch_path = scratch.path().canonicalize().map_err(cannot_start)?;
    policy.paths.insert(scratch_path.clone(), Access::Writable);
    let mut command = std::process::Command::new("/usr/bin/sandbox-exec");
    command.args(arguments(&policy)).arg(SHELL);
    finish(&mut command);
    command.env("TMPDIR", scratch_path);
    // SAFETY: the closure makes only system calls, and they take no pointer.
    unsafe {
        command.pre_exec(|| {
            for inherited in 3..crate::process::forked::descriptor_limit() {
                libc::fcntl(inherited, libc::F_SETFD, libc::FD_CLOEXEC);
            }
            Ok(())
        })
    };
    Ok(Keeper::start(command).map_err(cannot_start)?.holding((policy, scratch)))
}

/// Paths go in as parameters, so that no file's name is ever read as part of the profile.
fn arguments(policy: &Policy) -> Vec<OsString> {
    let mut profile = [BASE, if policy.network { NETWORK } else { "" }].concat();
    let (mut arguments, mut pins) = (Vec::new(), String::new());
    for (number, (path, access)) in policy.paths.iter().enumerate() {
        let (read, write) = match access {
            Access::ReadOnly => ("allow", "deny"),
            Access::Writable => ("allow", "allow"),
            // Seatbelt cannot put one folder in place of another; `TMPDIR` names the command's own.
            Access::Hidden | Access::Scratch => ("deny", "deny"),
        };
        let below = format!("(subpath (param \"P{number}\"))");
        profile += &format!("({read} file-read-data {below})\n");
        profile += &format!("({write} file-write* file-write-unlink {below})\n");
        pins += &format!("(deny file-write-unlink (literal (param \"P{number}\")))\n");
        let mut parameter = OsString::from(format!("P{number}="));
        parameter.push(path);
        arguments.extend(["-D".into(), parameter]);
    }
    arguments.extend(["-p".into(), (profile + &pins).into()]);
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nearer_rules_come_later_and_paths_stay_out_of_the_profile() {
        let paths = [
            ("/state/tree\")/.git", Access::ReadOnly),
            ("/state/tree\")", Access::Writable),
            ("/state", Access::Hidden),
        ];
        let arguments = arguments(&Policy::of(&paths, false));
        let (profile, flags) = arguments.split_last().unwrap();
        let expected = r#"-D P0=/state -D P1=/state/tree") -D P2=/state/tree")/.git -p"#;
        assert_eq!(flags.join(" ".as_ref()), expected);

        let profile = profile.to_str().unwrap();
        let in_order = [
            r#"(deny file-read-data (subpath (param "P0")))"#,
            r#"(allow file-write* file-write-unlink (subpath (param "P1")))"#,
            r#"(deny file-write* file-write-unlink (subpath (param "P2")))"#,
            r#"(deny file-write-unlink (literal (param "P1")))"#,
        ];
        assert!(in_order.map(|rule| profile.find(rule).expect(rule)).is_sorted());
        assert!(!profile.contains("/state"));
    }

    #[test]
    fn the_network_is_closed_unless_asked_for() {
        for network in [false, true] {
            let profile = arguments(&Policy::of(&[], network)).pop().unwrap();
            assert_eq!(profile.to_str().unwrap().contains("(allow network"), network);
        }
    }
}
