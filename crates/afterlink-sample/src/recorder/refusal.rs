//! Finds the setting behind the kernel's refusal, which an error number alone does not give.

use std::io;

use crate::Error;

const PARANOID: &str = "kernel.perf_event_paranoid";
const MAX_RATE: &str = "kernel.perf_event_max_sample_rate";
const PTRACE_SCOPE: &str = "kernel.yama.ptrace_scope";
/// The highest level at which users may sample their own processes.
const PERMISSIVE: i64 = 2;

/// The value of a sysctl.
fn setting(name: &str) -> Option<i64> {
    std::fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).ok()?.trim().parse().ok()
}

/// The highest frequency that the kernel accepts at present.
pub fn max_frequency() -> u32 {
    setting(MAX_RATE).and_then(|rate| rate.try_into().ok()).unwrap_or(u32::MAX)
}

/// Explains why `perf_event_open` failed.
pub fn of_open(cause: io::Error) -> Error {
    let advice = cause.raw_os_error().and_then(|number| open_advice(number, setting(PARANOID)));
    advice.map_or(Error::System { action: "start sampling", cause }, Error::Forbidden)
}

fn open_advice(number: i32, paranoid: Option<i64>) -> Option<String> {
    Some(match (number, paranoid) {
        (libc::EACCES | libc::EPERM, Some(level)) if level > PERMISSIVE => format!(
            "{PARANOID} is {level}, which forbids sampling; run `sysctl {PARANOID}={PERMISSIVE}` as root, \
             or grant CAP_PERFMON"
        ),
        (libc::EACCES, _) => format!(
            "the process is another user's or not dumpable, or a security module forbids sampling it \
             ({PARANOID} does not); record as its user, or grant CAP_PERFMON"
        ),
        (libc::EPERM | libc::ENOSYS, Some(_)) => {
            "a seccomp filter forbids perf_event_open, as containers do by default; allow that call, \
             or grant CAP_PERFMON"
                .into()
        }
        (libc::EPERM | libc::ENOSYS, None) => {
            "this kernel was built without CONFIG_PERF_EVENTS, so it cannot sample; instrument instead".into()
        }
        (libc::EMFILE, _) => {
            "sampling needs a descriptor for each thread on each processor; raise `ulimit -Hn`".into()
        }
        _ => return None,
    })
}

/// Says that `frequency` is too high.
pub fn of_frequency(frequency: u32) -> Error {
    Error::Forbidden(format!(
        "{MAX_RATE} is {}, below the {frequency} Hz asked for; ask for less, or raise it with sysctl",
        max_frequency()
    ))
}

/// Explains why a ring could not be mapped.
pub fn of_ring(cause: io::Error) -> Error {
    if cause.raw_os_error() != Some(libc::EPERM) {
        return Error::System { action: "map a buffer for samples", cause };
    }
    Error::Forbidden(
        "kernel.perf_event_mlock_kb leaves no room for a buffer of samples; stop other profilers, \
         or raise it or `ulimit -l`"
            .into(),
    )
}

/// Explains why the memory of a sampled process may not be read.
pub fn of_memory() -> Error {
    Error::Forbidden(memory_advice(setting(PTRACE_SCOPE)))
}

fn memory_advice(scope: Option<i64>) -> String {
    let obstacle = match scope {
        Some(scope @ 1..) => format!("{PTRACE_SCOPE} is {scope}"),
        _ => "a seccomp filter or a security module refuses process_vm_readv".into(),
    };
    format!(
        "traces must read the memory of the process, but {obstacle}; lift that, grant CAP_SYS_PTRACE, \
         or use the method `samples`"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_refusal_names_its_setting() {
        let advice = |number, paranoid| open_advice(number, paranoid).unwrap();
        assert!(advice(libc::EACCES, Some(3)).starts_with("kernel.perf_event_paranoid is 3"));
        assert!(advice(libc::EACCES, Some(2)).contains("another user's"));
        assert!(advice(libc::EPERM, Some(2)).contains("seccomp"));
        assert!(advice(libc::ENOSYS, None).contains("CONFIG_PERF_EVENTS"));
        assert_eq!(open_advice(libc::ENOMEM, Some(3)), None);
        assert!(memory_advice(Some(1)).contains("kernel.yama.ptrace_scope is 1"));
        assert!(memory_advice(Some(0)).contains("seccomp"));
    }
}
