//! What namespaces leave open. A read-only mount does not stop a write to a named pipe or a call to
//! a named socket, and the kernel's keyrings and some socket families have no namespace.

use landlock::{
    AccessFs, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated, Scope,
    make_bitflags,
};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

/// What Landlock allows only in writable folders. Without `Refer` it would forbid most renames.
pub const WRITING: BitFlags<AccessFs> = make_bitflags!(AccessFs::{WriteFile | Refer});

/// A ruleset if the kernel has Landlock, and whether it tells a command's own Unix sockets from
/// those outside.
pub fn landlock() -> (Option<RulesetCreated>, bool) {
    let writing = || {
        Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(WRITING)
    };
    let with_sockets = || {
        writing()?.handle_access(AccessFs::ResolveUnix)?.scope(Scope::AbstractUnixSocket)?.create()
    };
    match with_sockets() {
        Ok(ruleset) => (Some(ruleset), true),
        Err(_) => (writing().and_then(Ruleset::create).ok(), false),
    }
}

/// Unless Landlock guards them, the only Unix sockets allowed are pairs that can reach nobody else.
pub fn seccomp(landlock_guards_sockets: bool) -> Result<BpfProgram, BackendError> {
    let argument = |index, test, value: i32| {
        SeccompCondition::new(index, SeccompCmpArgLen::Dword, test, value as u64)
    };
    let none_of = |families: &[i32]| {
        let tests = families.iter().map(|&family| argument(0, SeccompCmpOp::Ne, family));
        SeccompRule::new(tests.collect::<Result<_, _>>()?)
    };
    let of_type = |kind| SeccompRule::new(vec![argument(1, SeccompCmpOp::MaskedEq(0xf), kind)?]);

    let mut families = vec![libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
    let mut pairs = vec![none_of(&[libc::AF_UNIX])?];
    if landlock_guards_sockets {
        families.push(libc::AF_UNIX);
    } else {
        // One of these can send to any address, though it is connected.
        pairs.extend([of_type(libc::SOCK_DGRAM)?, of_type(libc::SOCK_RAW)?]);
    }
    let mut denied = vec![
        (libc::SYS_socket, vec![none_of(&families)?]),
        (libc::SYS_socketpair, pairs),
        // A ring can open sockets without the call above.
        (libc::SYS_io_uring_setup, vec![]),
        (libc::SYS_keyctl, vec![]),
        (libc::SYS_add_key, vec![]),
        (libc::SYS_request_key, vec![]),
    ];
    if cfg!(target_arch = "x86_64") {
        // The x32 interface has the same calls under other numbers.
        const X32: i64 = 0x4000_0000;
        denied.extend(denied.clone().into_iter().map(|(call, rules)| (call | X32, rules)));
    }
    let (refuse, machine) = (SeccompAction::Errno(libc::EPERM as u32), std::env::consts::ARCH);
    let denied = denied.into_iter().collect();
    SeccompFilter::new(denied, SeccompAction::Allow, refuse, machine.try_into()?)?.try_into()
}
